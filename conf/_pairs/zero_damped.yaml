# @package _global_
defaults:
  - _whole_network
