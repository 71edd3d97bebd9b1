# @package _global_
defaults:
  - override /prior: zero
  - override /optimizer: sgd
  - _self_

method:
  name: sensitivity
  sgd_epochs: 30
  sgd_lr: 0.03
  tolerance: 0.05

architecture:
  widths: [2]
