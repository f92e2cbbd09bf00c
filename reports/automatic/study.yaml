name: automatic
title: Automatic mapping of Fresno rooftops
notes:
- Every Fresno tile holds PV, so precision here overstates precision over a whole
  area.
- In the committed report, the automatic model trained on two cores, and the U-Net
  and the trials on one.
- The committed report holds notebook 09, and of the other notebooks only the records
  and tables of 08.
backbone:
  name: sam2
  checkpoint: null
  readout: instances
  input_px: null
  text_encoder: null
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
  derived: []
  train_sizes:
  - 700
  seeds:
  - 0
  - 1
  - 2
  regimes:
  - independent
  reduced: {}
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
  - 100
  seeds:
  - 0
  regimes:
  - zero_shot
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
controls: null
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
show_predictions: false
