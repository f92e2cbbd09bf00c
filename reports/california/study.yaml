name: california
title: Text, box and hybrid prompts on Fresno rooftops
notes:
- Every Fresno tile holds PV, so precision here overstates precision over a whole
  area.
- The labels are the published ones of each data set, not a majority vote of three
  annotators.
- To fit two CPU cores, the study has fewer training sizes than the paper, and only
  one on derived and external imagery.
- In notebooks 08 and 09, the automatic models and the labels from boxes and clicks
  use SAM 2.1 without SigLIP.
- In the committed report, the full automatic model and the U-Net each had one core,
  and the short trials shared one.
backbone:
  name: sam2_siglip
  checkpoint: null
  readout: instances
  input_px: null
  text_encoder: null
  precision: auto
training:
  epochs: 25
  batch_size: 2
  learning_rate: 0.0001
  focal_weight: 20.0
  dice_weight: 1.0
  focal_alpha: 0.25
  focal_gamma: 2.0
  validate_every: 5
prompts:
- text
- box
- hybrid
phrase: null
data:
  name: california
  split:
    train: 700
    validation: 200
    test: 500
  split_seed: 0
  tile_px: 224
  block_m: 500.0
  empty_share: 0.0
  derived:
  - name: 0.45m
    source: 0.3m
    gsd_m: 0.45
    blur_m: 0.0
    haze: 0.0
    contrast: 1.0
    gamma: 1.0
  - name: 0.6m
    source: 0.3m
    gsd_m: 0.6
    blur_m: 0.0
    haze: 0.0
    contrast: 1.0
    gamma: 1.0
  - name: 0.3m hazy
    source: 0.3m
    gsd_m: null
    blur_m: 0.0
    haze: 0.3
    contrast: 0.8
    gamma: 1.2
  - name: 0.6m hazy
    source: 0.3m
    gsd_m: 0.6
    blur_m: 0.0
    haze: 0.3
    contrast: 0.8
    gamma: 1.2
  - name: 0.3m blurred
    source: 0.3m
    gsd_m: null
    blur_m: 0.45
    haze: 0.0
    contrast: 1.0
    gamma: 1.0
  train_sizes:
  - 50
  - 200
  - 700
  seeds:
  - 0
  - 1
  - 2
  regimes:
  - zero_shot
  - independent
  reduced:
    0.45m:
      train_sizes:
      - 50
      seeds: null
      regimes: null
    0.6m:
      train_sizes:
      - 50
      seeds: null
      regimes: null
    0.3m hazy:
      train_sizes: null
      seeds: null
      regimes: []
    0.6m hazy:
      train_sizes:
      - 50
      seeds: null
      regimes: null
    0.3m blurred:
      train_sizes: null
      seeds: null
      regimes: []
  transfer_source: null
external:
- name: oxnard_modesto
  split:
    train: 100
    validation: 19
    test: 100
  split_seed: 0
  tile_px: 256
  block_m: 500.0
  empty_share: 0.0
  derived: []
  train_sizes:
  - 50
  seeds:
  - 0
  - 1
  - 2
  regimes:
  - zero_shot
  - independent
  - transfer
  - cross_domain
  reduced: {}
  transfer_source: california/0.3m
- name: pv01_134
  split:
    train: 60
    validation: 10
    test: 50
  split_seed: 0
  tile_px: 256
  block_m: 500.0
  empty_share: 0.0
  derived: []
  train_sizes:
  - 30
  seeds:
  - 0
  - 1
  - 2
  regimes:
  - zero_shot
  - independent
  - cross_domain
  reduced: {}
  transfer_source: california/0.3m
- name: queens
  split:
    train: 700
    validation: 200
    test: 500
  split_seed: 0
  tile_px: 256
  block_m: 500.0
  empty_share: 0.0
  derived: []
  train_sizes:
  - 100
  - 200
  - 300
  - 400
  - 500
  - 600
  - 700
  seeds:
  - 0
  regimes:
  - zero_shot
  - independent
  reduced: {}
  transfer_source: null
- name: bdappv
  split:
    train: 700
    validation: 200
    test: 500
  split_seed: 0
  tile_px: 256
  block_m: 500.0
  empty_share: 0.0
  derived: []
  train_sizes:
  - 100
  - 200
  - 300
  - 400
  - 500
  - 600
  - 700
  seeds:
  - 0
  regimes:
  - zero_shot
  - independent
  reduced: {}
  transfer_source: null
selection:
  seed_term: solar panels
  paraphrases: null
  language_model: HuggingFaceTB/SmolLM2-135M-Instruct
  wikidata_contact: null
  wikidata_url: https://www.wikidata.org/w/api.php
  candidates: 5
  split:
    train: 150
    validation: 35
    test: 100
  train_sizes:
  - 25
  - 50
  seeds:
  - 0
  - 1
  - 2
  acquisitions: null
controls:
  n_train: 200
  more_prompts:
  - none
  - point
  loosen: 0.25
  shift: 0.25
  missing: 0.25
  spurious: 1
  unrelated_phrase: swimming pool
  equal_steps:
    prompts:
    - text
    as_long_as: 200
  detector_epochs: 15
  detector_on: null
  boxes: null
automatic:
  recipe:
    steps: 3000
    learning_rate: 0.0004
    encoder_learning_rate: 0.0001
    frozen_stages: 2
    align: true
    augment: true
    pv_free_share: 0.1
    mined_share: 0.2
    emptied_share: 0.1
    averaged_share: 0.5
    spare_ground: true
    scout: true
    scout_steps: null
    unet: null
  baseline:
    steps: 4800
    learning_rate: 0.001
    encoder_learning_rate: 0.0003
    frozen_stages: 2
    align: true
    augment: true
    pv_free_share: 0.1
    mined_share: 0.2
    emptied_share: 0.1
    averaged_share: 0.0
    spare_ground: true
    scout: true
    scout_steps: 3000
    unet: resnet50
  trials:
    short with no hard negatives:
      steps: 600
      learning_rate: 0.0004
      encoder_learning_rate: 0.0001
      frozen_stages: 2
      align: true
      augment: true
      pv_free_share: 0.1
      mined_share: 0.0
      emptied_share: 0.1
      averaged_share: 0.5
      spare_ground: true
      scout: true
      scout_steps: 3000
      unet: null
    short:
      steps: 600
      learning_rate: 0.0004
      encoder_learning_rate: 0.0001
      frozen_stages: 2
      align: true
      augment: true
      pv_free_share: 0.1
      mined_share: 0.2
      emptied_share: 0.1
      averaged_share: 0.5
      spare_ground: true
      scout: true
      scout_steps: 3000
      unet: null
    with no averaging:
      steps: 3000
      learning_rate: 0.0004
      encoder_learning_rate: 0.0001
      frozen_stages: 2
      align: true
      augment: true
      pv_free_share: 0.1
      mined_share: 0.2
      emptied_share: 0.1
      averaged_share: 0.0
      spare_ground: true
      scout: true
      scout_steps: null
      unet: null
    U-Net with averaging:
      steps: 4800
      learning_rate: 0.001
      encoder_learning_rate: 0.0003
      frozen_stages: 2
      align: true
      augment: true
      pv_free_share: 0.1
      mined_share: 0.2
      emptied_share: 0.1
      averaged_share: 0.5
      spare_ground: true
      scout: true
      scout_steps: 3000
      unet: resnet50
  label_cost:
    steps: 1000
    learning_rate: 0.0004
    encoder_learning_rate: 0.0001
    frozen_stages: 2
    align: true
    augment: true
    pv_free_share: 0.1
    mined_share: 0.2
    emptied_share: 0.1
    averaged_share: 0.5
    spare_ground: false
    scout: false
    scout_steps: null
    unet: null
  inventory: false
  unseen: oxnard_modesto
  no_pv:
    source: south_tyrol
    path: withheld
    gsd_m: 0.137
  scene: null
keep_text_encoder: false
show_imagery: false
show_predictions: true
