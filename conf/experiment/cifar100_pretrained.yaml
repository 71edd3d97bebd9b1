# @package _global_
defaults:
  - _pretrained
  - override /dataset: cifar100
  - _self_
