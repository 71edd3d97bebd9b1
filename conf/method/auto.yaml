# @package _global_
method:
  name: auto
  learners: [linear, kernel, boosting, forest, network]
  fraction: null

device: cpu  # scikit-learn has no use for a GPU
