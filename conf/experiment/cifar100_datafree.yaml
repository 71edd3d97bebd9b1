# @package _global_
# The settings of cifar10_datafree. Nothing of the prior was tuned on CIFAR-100.
defaults:
  - cifar10_datafree
  - override /dataset: cifar100
  - _self_

train:
  epochs: 120
  kl_warm_up: 0.7  # or most classes would be given up early

certify:
  draws: 1000000
