# The paper's design, for those who hold SAM3's weights and the imagery. Lines marked "our choice" settle
# what the paper leaves open; docs/method.md explains each. See the cost first:
#   pvlib-sam3 run studies/paper.yaml --set folders.negev=DIR --dry-run
title: Text, box and hybrid prompts for SAM3 on small PV installations
manifest: ../data_manifest.yaml
backbone:
  name: sam3
  readout: instances  # our choice
  precision: auto  # our choice
training:
  epochs: 25
  batch_size: 2
  learning_rate: 1e-4
  focal_weight: 20  # our choice
  dice_weight: 1  # our choice

data:
  name: negev
  tile_px: 256
  split: {train: 700, validation: 200, test: 500}
  block_m: 500  # our choice: the ground is split once, for all years
  empty_share: 0  # our choice
  train_sizes: [100, 200, 300, 400, 500, 600, 700]  # our choice
  seeds: [0]  # our choice
  regimes: [zero_shot, independent, transfer]
  transfer_source: null  # our choice: the previous acquisition

selection:
  seed_term: solar panels  # our choice, as are the shipped paraphrases
  candidates: 5
  split: {train: 700, validation: 200, test: 500}
  train_sizes: [200, 300, 400, 500, 600, 700]

external:  # our choice of splits and sizes: the same as for the primary data
  - name: queens
  - name: bdappv  # our inference: the paper's other two sets are BDAPPV's google and ign
