# @package _global_
defaults:
  - override /architecture: compact
  - _self_

dataset:
  name: images
  path: ???

prior:
  batch_size: 64
  epochs: 20
