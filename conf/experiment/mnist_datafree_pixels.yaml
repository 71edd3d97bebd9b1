# @package _global_
# The settings of mnist_datafree, on raw pixels in place of its Gabor features.
defaults:
  - _data_free
  - override /architecture: linear
  - override /dataset: mnist
  - _self_
