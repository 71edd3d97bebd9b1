# @package _global_
# The settings of cifar10_datafree. Nothing of the prior was tuned on CIFAR-100.
defaults:
  - cifar10_datafree
  - override /dataset: cifar100
  - _self_

certify:
  draws: 1000000
