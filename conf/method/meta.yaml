# @package _global_
defaults:
  - override /prior: random
  - override /objective: kl
  - override /optimizer: sgd
  - _self_

method:
  name: meta
  form: variational
  epochs: 12
  lr: 0.003
  tasks_per_step: 5
  kappa: 0.001
  kappa_prior: 1.0
  hyper_penalty: 0.001
  task_penalty: 0.7
  draws: 20
  alpha: null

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
