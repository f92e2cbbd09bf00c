name: california
title: Text, box and hybrid prompts on Fresno rooftops
notes:
- Every Fresno tile holds PV, so precision here overstates precision over a whole
  area.
- The labels are the published ones of each data set, not a majority vote of three
  annotators.
- In the committed report, the automatic model trained on two cores, and the U-Net
  and the trials on one.
backbone:
  name: sam2
  checkpoint: null
  readout: instances
  input_px: null
  text_encoder: sentence-transformers/all-MiniLM-L6-v2
  precision: auto
training:
  epochs: 5
  batch_size: 2
  learning_rate: 0.0001
  focal_weight: 20.0
  dice_weight: 1.0
  focal_alpha: 0.25
  focal_gamma: 2.0
  validate_every: null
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
    haze: 0.0
    contrast: 1.0
    gamma: 1.0
  - name: 0.6m
    source: 0.3m
    gsd_m: 0.6
    haze: 0.0
    contrast: 1.0
    gamma: 1.0
  - name: 0.3m hazy
    source: 0.3m
    gsd_m: null
    haze: 0.3
    contrast: 0.8
    gamma: 1.2
  - name: 0.6m hazy
    source: 0.3m
    gsd_m: 0.6
    haze: 0.3
    contrast: 0.8
    gamma: 1.2
  train_sizes:
  - 50
  - 100
  - 200
  - 400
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
      train_sizes: null
      seeds:
      - 0
    0.6m:
      train_sizes: null
      seeds:
      - 0
    0.3m hazy:
      train_sizes:
      - 200
      seeds:
      - 0
    0.6m hazy:
      train_sizes:
      - 200
      seeds:
      - 0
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
  - 25
  - 50
  - 100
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
- name: pv01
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
  - 15
  - 30
  - 60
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
  language_model: null
  wikidata_contact: null
  wikidata_url: https://www.wikidata.org/w/api.php
  candidates: 5
  split:
    train: 150
    validation: 35
    test: 100
  train_sizes:
  - 50
  - 100
  - 150
  seeds:
  - 0
  acquisitions: null
controls:
  loosen: 0.25
  shift: 0.25
  missing: 0.25
  spurious: 1
  unrelated_phrase: swimming pool
automatic:
  recipe:
    steps: 3000
    learning_rate: 0.0004
    encoder_learning_rate: 0.0001
    frozen_stages: 2
    align: true
    augment: true
    pv_free_share: 0.15
    emptied_share: 0.1
    unet: null
  baseline:
    steps: 4700
    learning_rate: 0.001
    encoder_learning_rate: 0.0003
    frozen_stages: 2
    align: true
    augment: true
    pv_free_share: 0.15
    emptied_share: 0.0
    unet: resnet50
  trials:
    SAM:
      steps: 200
      learning_rate: 0.0004
      encoder_learning_rate: 0.0001
      frozen_stages: 2
      align: true
      augment: true
      pv_free_share: 0.15
      emptied_share: 0.3
      unet: null
    SAM no label offset:
      steps: 200
      learning_rate: 0.0004
      encoder_learning_rate: 0.0001
      frozen_stages: 2
      align: false
      augment: true
      pv_free_share: 0.15
      emptied_share: 0.3
      unet: null
    SAM no augmentation:
      steps: 200
      learning_rate: 0.0004
      encoder_learning_rate: 0.0001
      frozen_stages: 2
      align: true
      augment: false
      pv_free_share: 0.15
      emptied_share: 0.3
      unet: null
    SAM no PV-free crops:
      steps: 200
      learning_rate: 0.0004
      encoder_learning_rate: 0.0001
      frozen_stages: 2
      align: true
      augment: true
      pv_free_share: 0.0
      emptied_share: 0.0
      unet: null
    SAM whole encoder:
      steps: 200
      learning_rate: 0.0004
      encoder_learning_rate: 0.0001
      frozen_stages: 0
      align: true
      augment: true
      pv_free_share: 0.15
      emptied_share: 0.3
      unet: null
    SAM frozen encoder:
      steps: 200
      learning_rate: 0.0004
      encoder_learning_rate: 0.0
      frozen_stages: 2
      align: true
      augment: true
      pv_free_share: 0.15
      emptied_share: 0.3
      unet: null
    SAM in full with no emptied tiles:
      steps: 3000
      learning_rate: 0.0004
      encoder_learning_rate: 0.0001
      frozen_stages: 2
      align: true
      augment: true
      pv_free_share: 0.15
      emptied_share: 0.0
      unet: null
    SAM in full with more emptied tiles:
      steps: 3000
      learning_rate: 0.0004
      encoder_learning_rate: 0.0001
      frozen_stages: 2
      align: true
      augment: true
      pv_free_share: 0.15
      emptied_share: 0.3
      unet: null
    U-Net:
      steps: 660
      learning_rate: 0.001
      encoder_learning_rate: 0.0003
      frozen_stages: 2
      align: true
      augment: true
      pv_free_share: 0.15
      emptied_share: 0.0
      unet: resnet18
    U-Net higher rates:
      steps: 660
      learning_rate: 0.003
      encoder_learning_rate: 0.002
      frozen_stages: 2
      align: true
      augment: true
      pv_free_share: 0.15
      emptied_share: 0.0
      unet: resnet18
    U-Net ResNet-50:
      steps: 350
      learning_rate: 0.001
      encoder_learning_rate: 0.0003
      frozen_stages: 2
      align: true
      augment: true
      pv_free_share: 0.15
      emptied_share: 0.0
      unet: resnet50
  unseen: oxnard_modesto
  detector_epochs: 15
  boxes: null
  no_pv:
    source: south_tyrol
    path: withheld
    gsd_m: 0.137
  scene:
    source: south_tyrol
    path: withheld
    gsd_m: null
keep_text_encoder: false
show_imagery: false
