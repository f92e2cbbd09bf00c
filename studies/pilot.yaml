# A first try of SAM3 on one GPU: 375 tile-steps on generated scenes, so only the weights are needed.
# To try your own imagery instead, add: --set data.name=NAME
title: SAM3 pilot
manifest: ../data_manifest.yaml
backbone:
  name: sam3
training:
  epochs: 5
phrase: solar panels

data:
  name: demo_town
  tile_px: 256
  split: {train: 25, validation: 5, test: 15}
  train_sizes: [25]
