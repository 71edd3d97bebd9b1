# @package _global_
defaults:
  - _deep_prior
  - override /architecture: cnn15
  - _self_
