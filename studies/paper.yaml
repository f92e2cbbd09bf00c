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
  seed_term: solar panels  # our choice
  language_model: HuggingFaceTB/SmolLM2-135M-Instruct  # our choice: the paper does not name its own
  # wikidata_contact: you@example.org  # the paper keeps only phrases that Wikidata knows; give your address
  candidates: 5
  split: {train: 700, validation: 200, test: 500}
  train_sizes: [200, 300, 400, 500, 600, 700]

controls:
  detector_on: [year-a, "2017", year-d]  # name one year of each resolution

external:  # our choice of splits, sizes and transfer source
  - name: queens
    regimes: &regimes [zero_shot, independent, transfer]
    transfer_source: &source negev/2020
  - name: bdappv  # our inference: the paper's other two sets are BDAPPV's google and ign
    regimes: *regimes
    transfer_source: *source
