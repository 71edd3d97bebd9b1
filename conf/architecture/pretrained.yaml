# @package _global_
architecture:
  name: pretrained
  widths: []
  backbone: resnet18.a1_in1k
  weights: null
  resolution: null
  inputs: unit
  stochastic: [output]

prior:
  trains: stochastic
