name: demo
title: Text, box and hybrid prompts on generated scenes
notes:
- The scenes are generated. They show that the pipeline works, and say nothing about
  real imagery.
backbone:
  name: sam2
  checkpoint: null
  readout: instances
  input_px: null
  text_encoder: null
  precision: auto
training:
  epochs: 3
  batch_size: 2
  learning_rate: 0.0003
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
  name: demo
  split:
    train: 48
    validation: 8
    test: 48
  split_seed: 0
  tile_px: 128
  block_m: 500.0
  empty_share: 0.0
  derived: []
  train_sizes:
  - 16
  - 48
  seeds:
  - 0
  regimes:
  - zero_shot
  - independent
  - transfer
  reduced: {}
  transfer_source: null
external:
- name: demo_town
  split:
    train: 48
    validation: 8
    test: 32
  split_seed: 0
  tile_px: 128
  block_m: 500.0
  empty_share: 0.0
  derived: []
  train_sizes:
  - 16
  - 48
  seeds:
  - 0
  regimes:
  - zero_shot
  - independent
  - cross_domain
  reduced: {}
  transfer_source: demo/medium
selection:
  seed_term: solar panels
  paraphrases: null
  language_model: null
  wikidata_contact: null
  wikidata_url: https://www.wikidata.org/w/api.php
  candidates: 5
  split:
    train: 32
    validation: 8
    test: 24
  train_sizes:
  - 16
  - 32
  seeds:
  - 0
  acquisitions:
  - fine
controls:
  n_train: null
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
    as_long_as: null
  detector_epochs: 10
  detector_on: null
  boxes: null
automatic:
  recipe:
    steps: 60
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
    steps: 150
    learning_rate: 0.002
    encoder_learning_rate: 0.0005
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
    unet: resnet18
  trials: {}
  label_cost: null
  inventory: true
  unseen: null
  no_pv: null
  scene:
    source: demo_town
    path: .
    gsd_m: null
keep_text_encoder: false
show_imagery: true
show_predictions: false
