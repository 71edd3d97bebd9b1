# @package _global_
# `pbb assess` chooses this.
defaults:
  - override /dataset: predictions
  - _self_

method:
  name: assess

device: cpu
