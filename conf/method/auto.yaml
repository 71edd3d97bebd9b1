# @package _global_
method:
  name: auto

device: cpu  # scikit-learn has no use for a GPU
