# @package _global_
defaults:
  - _deep_prior
  - override /architecture: cnn9
  - _self_
