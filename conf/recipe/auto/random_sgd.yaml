# @package _global_
# A random prior is far from the posterior, so it takes longer steps than a learnt one.
optimizer:
  lr: 0.01
