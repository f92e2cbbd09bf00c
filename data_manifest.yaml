# Every data set and checkpoint that the studies use. docs/your-data.md explains the keys.
# Licences are as others report them: check the publisher's page before you redistribute anything.

datasets:
  # Your own imagery, for studies/mine.yaml.
  mine:
    label: My imagery  # the name in tables and figures
    folder: data/mine  # relative to this file; any other folder will do
    how_to_get: Put the orthophotos in data/mine/images and one label file in data/mine/labels.
    # credit: Who made the imagery and the labels
    acquisitions:  # one for each date or resolution, in order of date
      - name: survey
        kind: orthophotos  # cut into tiles; `tiles` are used whole
        images: images/*  # GeoTIFF, COG, VRT, JPEG 2000, PNG, JPEG or BMP
        labels: labels/*  # GeoPackage, shapefile, GeoJSON, COCO, VIA or a mask; "labels/{stem}.*" for one per image
        # gsd_m: 0.25  # metres per pixel, if the images have no georeference
        # classes: [pv]  # what means PV, if the labels have several classes
        # class_column: type  # the attribute of a vector file that holds them, if it is not found

  demo:
    label: Desert hamlets (generated)
    source: Drawn by pvlib_sam3.data.demo, with three generated annotators.
    generate:
      sites: 80
      site_px: 256
      array_m2: 4.3
      flights:
        - {name: coarse-a, gsd_m: 0.25}
        - {name: coarse-b, gsd_m: 0.25, haze: 0.25, brightness: 0.9}
        - {name: medium, gsd_m: 0.145, haze: 0.05}
        - {name: fine, gsd_m: 0.132, brightness: 1.05}

  demo_town:
    label: Town (generated)
    source: Drawn by pvlib_sam3.data.demo, with three generated annotators.
    generate:
      sites: 50
      site_px: 256
      array_m2: 19
      seed: 1
      flights:
        - {name: town, gsd_m: 0.15}

  california:
    label: Fresno, California
    source: https://github.com/dldx/PV-detector (tiles cut from the data of doi:10.1038/sdata.2016.106)
    licence: CC BY 4.0; the imagery is from the USGS
    credit: Bradbury et al. 2016
    how_to_get: >-
      Take Example_Data/tiles/Only_PV_Tiles/test from github.com/dldx/PV-detector at commit
      11cf054d86b84dcf3d91effdac54ef58934f9833.
    downloads:
      - url: https://github.com/dldx/PV-detector/archive/11cf054d86b84dcf3d91effdac54ef58934f9833.zip
        inside: PV-detector-11cf054d86b84dcf3d91effdac54ef58934f9833/Example_Data/tiles/Only_PV_Tiles/test
    # A name starts with its 1.5 km parent image, which ends in easting and northing in units of 100 m.
    blocks:
      pattern: '(?P<block>11ska(?P<x>\d{3})(?P<y>\d{3}))-'
      unit_m: [100, 100]
    acquisitions:
      - &california
        name: 0.3m
        kind: tiles
        images: [images/*, satellites/0/*]
        labels: masks/**/{stem}.*
        include: 11ska
        gsd_m: 0.3
        black_padding: true

  oxnard_modesto:
    label: Oxnard and Modesto, California
    source: The same files as california.
    licence: CC BY 4.0; the imagery is from the USGS
    credit: Bradbury et al. 2016
    files_of: california
    blocks:
      pattern: '(?P<block>\w+)-'
    acquisitions:
      # Oxnard's parents are all digits. Modesto shares the grid square 10sfg with Stockton, but lies at
      # easting 7xx-8xx and northing 6xx; Stockton lies at northing 9xx and in 10sfh.
      - <<: *california
        include: '(\d+|10sfg[78]\d\d6\d\d)-'

  pv01:
    label: PV01, Jiangsu
    source: doi:10.5281/zenodo.5171712
    licence: CC BY 4.0
    credit: Jiang et al. 2021
    how_to_get: Unpack PV01.zip from zenodo.org/records/5171712.
    downloads:
      - url: https://zenodo.org/records/5171712/files/PV01.zip
        size_bytes: 108133319
        # As a third party recorded it.
        sha256: 01cfb64edc427f6a73a81a401d791853cfaa92e6d830d1a49115c7aca753a93b
    # Names hold latitude and longitude in 0.0001 degrees. Neighbours share pixels, so they form one site.
    blocks: &pv01_blocks
      pattern: 'PV01_(?P<y>\d+)_(?P<x>\d+)'
      unit_m: [9.4, 11.1]
      link_m: 100
    acquisitions:
      - &pv01
        name: 0.1m
        kind: tiles
        images: "**/PV01_*"
        labels: "**/{stem}_label.*"
        classes: [211, 212, 213]
        gsd_m: 0.1

  pv01_134:
    label: PV01, Jiangsu (134 tiles)
    source: The tiles of pv01 that studies/california.yaml uses.
    licence: CC BY 4.0
    credit: Jiang et al. 2021
    files_of: pv01
    blocks: *pv01_blocks
    acquisitions:
      - <<: *pv01
        include: |
          (?x) PV01_(
            324942_1203839|324958_1203803|324972_1203798|324981_1203795|325120_1204229|325122_1203834
           |325122_1203848|325123_1204229|325125_1204232|325125_1204235|325125_1204248|325127_1204235
           |325127_1204243|325127_1204251|325130_1204229|325130_1204235|325130_1204243|325130_1204246
           |325130_1204248|325132_1204227|325132_1204243|325132_1204254|325134_1204227|325134_1204232
           |325137_1204227|325137_1204232|325139_1204224|325139_1204232|325139_1204237|325141_1204224
           |325143_1204237|325143_1204246|325143_1204248|325144_1204224|325144_1204232|325146_1204243
           |325148_1204246|325150_1204240|325173_1203753|325185_1204159|325188_1204161|325190_1204159
           |325190_1204161|325190_1204164|325190_1204240|325192_1204159|325192_1204240|325194_1204246
           |325194_1204251|325197_1204156|325197_1204159|325199_1204153|325199_1204167|325199_1204170
           |325201_1204151|325201_1204181|325204_1204156|325204_1204159|325206_1204151|325206_1204156
           |325206_1204175|325206_1204186|325206_1204230|325208_1204159|325208_1204161|325208_1204170
           |325208_1204197|325208_1204232|325211_1204175|325211_1204202|325213_1204202|325217_1204202
           |325220_1204189|325220_1204194|325220_1204197|325220_1204200|325222_1204186|325222_1204197
           |325227_1204194|325228_1203848|325229_1204200|325237_1203816|325290_1203778|325316_1205478
           |325321_1205489|325324_1205375|325324_1205380|325325_1205372|325326_1205380|325327_1203767
           |325328_1205383|325333_1205372|325335_1205377|325346_1203791|325355_1205525|325355_1205527
           |325356_1205361|325358_1205527|325359_1205356|325359_1205358|325360_1203794|325361_1205361
           |325363_1205353|325364_1203805|325365_1205361|325367_1205522|325369_1205522|325371_1203808
           |325372_1205525|325374_1205533|325397_1203797|325399_1203754|325412_1205356|325414_1205370
           |325418_1205367|325419_1205351|325423_1205351|325423_1205356|325423_1205359|325426_1204680
           |325429_1203811|325435_1204697|325494_1203754|325500_1203822|325563_1204531|325565_1204534
           |325572_1204545|325574_1204537|325574_1204539|325574_1204564|325595_1204553|325595_1204558
           |325597_1204556|325603_1204545
          )$

  queens:
    label: Queens, New York
    source: doi:10.1038/s41597-025-06523-2
    licence: CC BY 4.0
    credit: Furedi et al. 2026; orthoimagery from New York State
    how_to_get: >-
      Unpack NYQ18-labels.zip from zenodo.org/records/15084216 and boro_queens_sp18.zip from gisdata.ny.gov
      into one folder.
    downloads:
      - url: https://zenodo.org/records/15084216/files/NYQ18-labels.zip
      - url: https://gisdata.ny.gov/ortho/nysdop9/new_york_city/spcs/zips/boro_queens_sp18.zip
    acquisitions:
      - name: "2018"
        kind: orthophotos
        images: "**/*.jp2"
        labels: "**/NYQ18-labels.shp"
        bands: [1, 2, 3]
        crs: EPSG:2263

  bdappv:
    label: BDAPPV, France
    source: https://zenodo.org/records/7358126
    licence: CC BY 4.0; Google's terms also apply to its imagery
    credit: Kasmi et al. 2023
    how_to_get: Unpack bdappv.zip (8.2 GB) from zenodo.org/records/7358126.
    downloads:
      - url: https://zenodo.org/records/7358126/files/bdappv.zip
        size_bytes: 8165112873
    # Many sites appear under both providers. Images with no row in the table are left out.
    blocks:
      table: {file: "**/metadata.csv", image_column: identifiant, block_column: departement}
    acquisitions:
      - name: google
        kind: tiles
        images: "**/google/img/*"
        labels: "**/google/mask/{stem}.*"
        missing_labels: no_pv
        gsd_m: 0.1
      - name: ign
        kind: tiles
        images: "**/ign/img/*"
        labels: "**/ign/mask/{stem}.*"
        missing_labels: no_pv
        gsd_m: 0.2

  # A template for those who hold the paper's imagery. It has seven years at 0.25, 0.145 (2017 and 2020)
  # and 0.132 m. The other five years are placeholders: rename them and put all seven in order of date.
  # Pixel sizes are read from the files.
  negev:
    label: Negev
    source: Blushtein-Livnon et al., arXiv 2608.10801
    licence: Not public
    how_to_get: >-
      The imagery is private. Its holders give each year a folder, with orthophotos in images/ and one label
      file per annotator.
    acquisitions:
      - name: "year-a"
        images: year-a/images/*
        labels: [year-a/annotator1.*, year-a/annotator2.*, year-a/annotator3.*]
      - name: "year-b"
        images: year-b/images/*
        labels: [year-b/annotator1.*, year-b/annotator2.*, year-b/annotator3.*]
      - name: "year-c"
        images: year-c/images/*
        labels: [year-c/annotator1.*, year-c/annotator2.*, year-c/annotator3.*]
      - name: "2017"
        images: 2017/images/*
        labels: [2017/annotator1.*, 2017/annotator2.*, 2017/annotator3.*]
      - name: "2020"
        images: 2020/images/*
        labels: [2020/annotator1.*, 2020/annotator2.*, 2020/annotator3.*]
      - name: "year-d"
        images: year-d/images/*
        labels: [year-d/annotator1.*, year-d/annotator2.*, year-d/annotator3.*]
      - name: "year-e"
        images: year-e/images/*
        labels: [year-e/annotator1.*, year-e/annotator2.*, year-e/annotator3.*]

# Imagery with no labels, for mapping and for counting false alarms.
unlabelled:
  south_tyrol:
    label: South Tyrol
    source: Orthofoto 2023, at 0.137 m
    licence: CC BY 4.0
    credit: Orthofoto 2023, Autonome Provinz Bozen
    how_to_get: >-
      No download is listed. Export extracts of the 2023 orthophoto of the Autonome Provinz Bozen into one
      folder: village.tif and industrial.tif, two georeferenced scenes, and no_pv/, tiles at 0.137 m that hold
      no PV. Other extracts give other counts.

checkpoints:
  facebook/sam3:
    source: https://huggingface.co/facebook/sam3
    licence: SAM License
    credit: Meta
    how_to_get: The weights are gated. Request access on the model's page, then run `hf auth login`.
  facebook/sam2.1-hiera-tiny:
    source: https://huggingface.co/facebook/sam2.1-hiera-tiny
    licence: Apache-2.0
    credit: Meta
  sentence-transformers/all-MiniLM-L6-v2:
    source: https://huggingface.co/sentence-transformers/all-MiniLM-L6-v2
    licence: Apache-2.0
    credit: Sentence Transformers
  google/siglip-base-patch16-224:
    source: https://huggingface.co/google/siglip-base-patch16-224
    licence: Apache-2.0
    credit: Google
  timm/resnet18.a1_in1k:
    source: https://huggingface.co/timm/resnet18.a1_in1k
    licence: Apache-2.0
    credit: Ross Wightman, PyTorch Image Models
  HuggingFaceTB/SmolLM2-135M-Instruct:
    source: https://huggingface.co/HuggingFaceTB/SmolLM2-135M-Instruct
    licence: Apache-2.0
    credit: Hugging Face
