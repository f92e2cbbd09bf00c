# A small study of your own imagery. Put the orthophotos in data/mine/images and one label file in
# data/mine/labels, or edit the entry `mine` in data_manifest.yaml. Then:
#   pvlib-sam3 inspect mine --sheet sheet.png
#   pvlib-sam3 run studies/mine.yaml
title: Text, box and hybrid prompts on my imagery
manifest: ../data_manifest.yaml
backbone:
  name: sam2_siglip  # runs on a CPU; sam3 needs a GPU and access to its weights
training:
  epochs: 25  # as in the paper
phrase: solar panels
show_imagery: true  # false keeps your imagery and labels out of the report

data:
  name: mine  # an entry of the manifest
  tile_px: 128  # the paper has 256
  block_m: 150  # the ground is split in squares of this side; keep them several tiles wide
  # Tiles that hold PV; the paper has 700, 200 and 500. If you have too few, the run stops with the counts.
  split: {train: 40, validation: 10, test: 30}
  train_sizes: [20, 40]  # at most split.train
  seeds: [0]  # three or more show how much a score depends on the draw
  regimes: [zero_shot, independent]  # add transfer if you have several acquisitions

# To choose the phrase as the paper does, remove `phrase` and give it ground of its own:
# selection:
#   split: {train: 20, validation: 5, test: 15}
#   train_sizes: [10, 20]

# To train a model that needs no boxes, and map your first orthophoto with it:
# automatic:
#   scene: {source: mine}
