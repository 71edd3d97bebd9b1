# @package _global_
prior:
  name: from_run
  path: ???
  sigma: 0.03  # for a last layer that starts afresh

# The inherited scales differ from weight to weight.
train:
  relative: true
  epochs: 50
