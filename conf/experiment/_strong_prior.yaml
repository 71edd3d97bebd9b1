# @package _global_
# A well-trained network as the prior, with only its last layer stochastic.
defaults:
  - override /architecture: compact
  - override /objective: kl
  - override /optimizer: adam
  - _self_

architecture:
  whiten: true
  stochastic: [output]

prior:
  fraction: 0.8
  sigma: auto
  validation: 0.02
  optimizer: muon
  lr: 0.1
  momentum: 0.8
  weight_decay: 0.03
  schedule: linear
  batch_size: 128
  dropout: 0.0
  label_smoothing: 0.1

objective:
  loss: zero_one

optimizer:
  lr: 0.0002

train:
  epochs: 20
  batch_size: 1000

# Draws are cheap here, so the Monte Carlo needs little of the 3.5%.
certify:
  bound: catoni
  draws: 30000000
  delta: 0.0345
  delta_mc: 0.0005
