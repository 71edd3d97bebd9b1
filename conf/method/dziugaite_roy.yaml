# @package _global_
defaults:
  - override /prior: random
  - override /objective: kl
  - override /optimizer: adam
  - _self_

method:
  name: dziugaite_roy
  sgd_epochs: 5
  sgd_lr: 0.01

architecture:
  widths: [600]

objective:
  loss: zero_one

optimizer:
  lr: 0.001
