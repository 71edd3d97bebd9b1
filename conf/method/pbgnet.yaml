# @package _global_
# Its weights have noise of deviation 1, so it takes long steps.
defaults:
  - override /optimizer: adam
  - _self_

method:
  name: pbgnet

architecture:
  widths: [10]

prior:
  epochs: 20
  batch_size: 100
  lr: 0.2
  schedule: cosine

optimizer:
  lr: 0.03

train:
  epochs: 10
  batch_size: 500

certify:
  bound: kl
