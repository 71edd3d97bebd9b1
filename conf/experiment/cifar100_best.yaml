# @package _global_
# cifar10_best with a wider network and more training, for the harder task. Nothing was tuned on CIFAR-100.
defaults:
  - cifar10_best
  - override /dataset: cifar100
  - _self_

architecture:
  widths: [64, 160, 320]

prior:
  fraction: 0.87
  validation: 0.01
  epochs: 26
  erase: 8
