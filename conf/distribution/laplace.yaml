# @package _global_
distribution:
  name: laplace

train:
  basis: weights  # only Gaussian noise can be turned
