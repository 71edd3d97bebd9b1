# @package _global_
architecture:
  name: pretrained
  widths: []
  inputs: unit
  stochastic: [output]

dataset:
  image_size: 224  # for dataset=images

prior:
  trains: stochastic
