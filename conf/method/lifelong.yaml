# @package _global_
defaults:
  - override /architecture: linear
  - override /prior: zero
  - override /optimizer: sgd
  - _self_

method:
  name: lifelong
  kappa: 0.05
  draws: 1000

architecture:
  widths: []

prior:
  sigma: 0.1

train:
  max_kl: 100.0

certify:
  bound: kl
