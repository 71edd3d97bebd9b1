# @package _global_
# A data-free prior leaves the posterior everything to learn, and every nat of KL counts.
prior:
  sigma: fan_in
  scale_grid: true

objective:
  loss: scale_free

train:
  batch_size: auto
  largest_batch: 250
  schedule: linear
  basis: all
  sampling: activations
  last_scale: 30.0  # the last layer must move far from its initial weights, so it needs a wider prior
