# The study on public imagery, with SAM 2.1 standing in for SAM3. Point it at the data with
#   pvlib-sam3 run studies/california.yaml --set folders.california=DIR --set folders.pv01=DIR
title: Text, box and hybrid prompts on Fresno rooftops
manifest: ../data_manifest.yaml
backbone:
  name: sam2
training:
  epochs: 5
show_imagery: false
notes:
  - Every Fresno tile holds PV, so precision here overstates precision over a whole area.
  - The labels are the published ones of each data set, not a majority vote of three annotators.
  - In the committed report, the automatic model trained on two cores, and the U-Net and the trials on one.

data:
  name: california
  tile_px: 224
  split: {train: 700, validation: 200, test: 500}
  split_seed: 0
  train_sizes: [50, 100, 200, 400, 700]
  seeds: [0, 1, 2]
  regimes: [zero_shot, independent]
  derived:
    - {name: 0.45m, source: 0.3m, gsd_m: 0.45}
    - {name: 0.6m, source: 0.3m, gsd_m: 0.6}
    - {name: 0.3m hazy, source: 0.3m, haze: 0.3, contrast: 0.8, gamma: 1.2}
    - {name: 0.6m hazy, source: 0.3m, gsd_m: 0.6, haze: 0.3, contrast: 0.8, gamma: 1.2}
  reduced:
    0.45m: {seeds: [0]}
    0.6m: {seeds: [0]}
    0.3m hazy: {seeds: [0], train_sizes: [200]}
    0.6m hazy: {seeds: [0], train_sizes: [200]}

selection:
  split: {train: 150, validation: 35, test: 100}
  train_sizes: [50, 100, 150]

external:
  - name: oxnard_modesto
    split: {train: 100, validation: 19, test: 100}
    train_sizes: [25, 50, 100]
    seeds: [0, 1, 2]
    regimes: &all [zero_shot, independent, transfer, cross_domain]
    transfer_source: california/0.3m
  - name: pv01
    split: {train: 60, validation: 10, test: 50}
    train_sizes: [15, 30, 60]
    seeds: [0, 1, 2]
    regimes: *all
    transfer_source: california/0.3m
  - name: queens
  - name: bdappv

automatic:
  # The best U-Net of the trials, with steps that take as long as the default recipe's on as many cores.
  baseline: {unet: resnet50, steps: 4700, learning_rate: 1e-3, encoder_learning_rate: 3e-4, emptied_share: 0}
  trials:
    SAM: &trial {steps: 200, emptied_share: 0.3}
    SAM no label offset: {<<: *trial, align: false}
    SAM no augmentation: {<<: *trial, augment: false}
    SAM no PV-free crops: {<<: *trial, pv_free_share: 0, emptied_share: 0}
    SAM whole encoder: {<<: *trial, frozen_stages: 0}
    SAM frozen encoder: {<<: *trial, encoder_learning_rate: 0}
    SAM in full with no emptied tiles: {emptied_share: 0}
    SAM in full with more emptied tiles: {emptied_share: 0.3}
    U-Net: &unet {steps: 660, unet: resnet18, learning_rate: 1e-3, encoder_learning_rate: 3e-4, emptied_share: 0}
    U-Net higher rates: {<<: *unet, learning_rate: 3e-3, encoder_learning_rate: 2e-3}
    U-Net ResNet-50: {<<: *unet, steps: 350, unet: resnet50}
  unseen: oxnard_modesto
  no_pv: {source: south_tyrol, path: no_pv, gsd_m: 0.137}
  scene: {source: south_tyrol, path: village.tif}
