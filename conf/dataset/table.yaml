# @package _global_
defaults:
  - override /optimizer: adam  # SGD's step on the KL grows as a table shrinks, and diverges on a tiny one
  - _self_

dataset:
  name: table
  path: ???

prior:
  epochs: 20
  largest_batch: 2048
  lr: 0.003
  schedule: cosine
  dropout: 0.2
  label_smoothing: 0.0
  weight_decay: 0.3

train:
  batch_size: auto
  precision: float32  # bfloat16 would keep under three digits of a column, and these networks are small

certify:
  bound: catoni  # on a small table, the ln(2√n) that it saves is half of the slack
