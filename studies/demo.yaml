# Generated scenes in the paper's shape, on SAM 2.1. It needs no data download and no account.
title: Text, box and hybrid prompts on generated scenes
manifest: ../data_manifest.yaml
backbone:
  name: sam2
training:
  epochs: 3
  learning_rate: 3e-4
notes:
  - The scenes are generated. They show that the pipeline works, and say nothing about real imagery.

data:
  name: demo
  tile_px: 128
  split: {train: 48, validation: 8, test: 48}
  train_sizes: [16, 48]
  regimes: [zero_shot, independent, transfer]

selection:
  split: {train: 32, validation: 8, test: 24}
  train_sizes: [16, 32]
  acquisitions: [fine]

external:
  - name: demo_town
    tile_px: 128
    split: {train: 48, validation: 8, test: 32}
    train_sizes: [16, 48]
    regimes: [zero_shot, independent, cross_domain]
    transfer_source: demo/medium

controls:
  detector_epochs: 10

automatic:
  recipe: {steps: 60}
  baseline: {unet: resnet18, steps: 150, learning_rate: 2e-3, encoder_learning_rate: 5e-4}
  scene: {source: demo_town}
  inventory: true
