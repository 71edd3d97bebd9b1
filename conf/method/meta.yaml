# @package _global_
defaults:
  - override /prior: random
  - override /objective: kl
  - override /optimizer: sgd
  - _self_

method:
  name: meta

architecture:
  widths: [100, 30]

objective:
  kl_penalty: 0.35  # the bounded cross-entropy is about a third of the 0-1 error

prior:
  sigma: 0.01

optimizer:
  lr: 0.03
  momentum: 0.9

train:
  relative: true
  epochs: 100
  batch_size: 500
  max_kl: 500.0
  precision: float32  # the base learner is a part of what is certified

certify:
  bound: kl
