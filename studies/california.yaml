# The study on public imagery, with SAM 2.1 and SigLIP standing in for SAM3. Point it at the data with
#   pvlib-sam3 run studies/california.yaml --set folders.california=DIR --set folders.pv01=DIR \
#     --set folders.south_tyrol=DIR
name: california_illustrated  # its report holds the imagery, so it stays apart from the committed one
title: Text, box and hybrid prompts on Fresno rooftops
manifest: ../data_manifest.yaml
backbone:
  name: sam2_siglip
training:
  epochs: 25
  validate_every: 5
notes:
  - Every Fresno tile holds PV, so precision here overstates precision over a whole area.
  - The labels are the published ones of each data set, not a majority vote of three annotators.
  - To fit two CPU cores, the study has fewer training sizes than the paper, and only one on derived and external imagery.
  - In notebooks 08 and 09, the automatic models and the labels from boxes and clicks use SAM 2.1 without SigLIP.
  - In the committed report, the full automatic model and the U-Net each had one core, and the short trials shared one.

data:
  name: california
  tile_px: 224
  split: {train: 700, validation: 200, test: 500}
  split_seed: 0
  train_sizes: [50, 200, 700]
  seeds: &seeds [0, 1, 2]
  regimes: [zero_shot, independent]
  derived:
    - {name: 0.45m, source: 0.3m, gsd_m: 0.45}
    - {name: 0.6m, source: 0.3m, gsd_m: 0.6}
    - {name: 0.3m hazy, source: 0.3m, haze: 0.3, contrast: 0.8, gamma: 1.2}
    - {name: 0.6m hazy, source: 0.3m, gsd_m: 0.6, haze: 0.3, contrast: 0.8, gamma: 1.2}
    - {name: 0.3m blurred, source: 0.3m, blur_m: 0.45}
  reduced:
    0.45m: &small {train_sizes: [50]}
    0.6m: *small
    0.3m hazy: &untrained {regimes: []}
    0.6m hazy: *small
    0.3m blurred: *untrained

selection:
  language_model: HuggingFaceTB/SmolLM2-135M-Instruct
  split: {train: 150, validation: 35, test: 100}
  train_sizes: [25, 50]
  seeds: *seeds

controls:
  n_train: 200
  equal_steps: {as_long_as: 200}

external:
  - name: oxnard_modesto
    split: {train: 100, validation: 19, test: 100}
    train_sizes: [50]
    seeds: *seeds
    regimes: [zero_shot, independent, transfer, cross_domain]
    transfer_source: california/0.3m
  - name: pv01_134
    split: {train: 60, validation: 10, test: 50}
    train_sizes: [30]
    seeds: *seeds
    regimes: [zero_shot, independent, cross_domain]
    transfer_source: california/0.3m
  - name: queens
  - name: bdappv

automatic:
  # The U-Net has the automatic model's tiles, scout and negatives, and steps that take as long on one core.
  # It did better on validation ground with no averaging.
  baseline: &unet
    {unet: resnet50, steps: 4800, scout_steps: 3000, learning_rate: 1e-3, encoder_learning_rate: 3e-4, averaged_share: 0}
  trials:
    short with no hard negatives: {steps: 600, scout_steps: 3000, mined_share: 0}
    short: {steps: 600, scout_steps: 3000}
    with no averaging: {averaged_share: 0}
    U-Net with averaging: {<<: *unet, averaged_share: 0.5}
  label_cost: {steps: 1000, scout: false, spare_ground: false}
  unseen: oxnard_modesto
  no_pv: {source: south_tyrol, path: no_pv, gsd_m: 0.137}
