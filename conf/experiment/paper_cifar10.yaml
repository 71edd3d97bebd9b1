# @package _global_
# NOT RUN at full size. The grid of Pérez-Ortiz et al.'s CIFAR-10 table, with the settings of their
# program's example. The paper searched over settings for each row, so its figures will not be matched exactly.
defaults:
  - _reference_program
  - _self_
  - override /dataset: cifar10
  - override /architecture: cnn9

hydra:
  sweeper:
    params:
      architecture: cnn9,cnn13,cnn15
      prior.fraction: 0.5,0.7
      objective: quad,lambda,classic,bbb
