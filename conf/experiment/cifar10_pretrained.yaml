# @package _global_
defaults:
  - _pretrained
  - override /dataset: cifar10
  - _self_
