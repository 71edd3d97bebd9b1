# @package _global_
defaults:
  - override /prior: zero
  - override /optimizer: sgd
  - _self_

method:
  name: sensitivity

architecture:
  widths: [2]
