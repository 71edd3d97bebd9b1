# @package _global_
# Only Gaussian noise can be turned.
train:
  basis: weights
