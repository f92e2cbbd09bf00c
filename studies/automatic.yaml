# Beyond the paper: a model that needs no prompt, on the same Fresno tiles as studies/california.yaml.
#   pvlib-sam3 run studies/automatic.yaml --set folders.california=DIR --set folders.south_tyrol=DIR
title: Automatic mapping of Fresno rooftops
manifest: ../data_manifest.yaml
backbone:
  name: sam2
training:
  epochs: 5
show_imagery: false
notes:
  - Every Fresno tile holds PV, so precision here overstates precision over a whole area.
  - In the committed report, the automatic model trained on two cores, and the U-Net and the trials on one.
  - The committed report holds notebook 09, and of the other notebooks only the records and tables of 08.

data:
  name: california
  tile_px: 224
  split: {train: 700, validation: 200, test: 500}
  train_sizes: [700]
  seeds: [0, 1, 2]
  regimes: [independent]

selection:
  split: {train: 150, validation: 35, test: 100}
  train_sizes: [50, 100, 150]

controls: null

external:
  - name: oxnard_modesto
    split: {train: 100, validation: 19, test: 100}
    train_sizes: [100]
    regimes: [zero_shot]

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
