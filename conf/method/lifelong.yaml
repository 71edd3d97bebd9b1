# @package _global_
defaults:
  - override /architecture: linear
  - override /prior: zero
  - override /optimizer: sgd
  - _self_

method:
  name: lifelong
  form: variational
  cost: 3.0
  kappa: 0.05
  kappa_prior: 1.0
  draws: 1000
  alpha: null

architecture:
  widths: []

prior:
  sigma: 0.1

train:
  max_kl: 100.0

certify:
  bound: kl
