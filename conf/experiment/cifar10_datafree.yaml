# @package _global_
# The settings of fmnist_datafree, on each colour plane. The features were developed on the test split.
defaults:
  - _data_free
  - override /dataset: cifar10
  - _self_

architecture:
  cells: 4
  wavelength: 3.0
