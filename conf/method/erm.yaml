# @package _global_
defaults:
  - override /optimizer: adam
  - _self_

method:
  name: erm

# As a learnt prior is trained.
optimizer:
  lr: 0.001

train:
  epochs: 30
