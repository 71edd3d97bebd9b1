# @package _global_
# The settings of fmnist_datafree, on raw pixels in place of its Gabor features.
defaults:
  - _data_free
  - override /architecture: linear
  - override /dataset: fmnist
  - _self_
