# @package _global_
# Every pass runs the whole pretrained network, so these settings make few of them. They were developed on SST-2's
# development set and the first 1,400 of its shuffled training rows.
architecture:
  adapter: lora
  widths: []
  stochastic: null

prior:
  fraction: 0.7
  sigma: 0.002
  epochs: 3
  batch_size: 32
  lr: 0.001
  schedule: linear
  weight_decay: 0.0

train:
  epochs: 1
  batch_size: 64
  precision: auto
  max_kl: 2.0

certify:
  draws: 30000

test:
  ensemble: 2
