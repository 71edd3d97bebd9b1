# @package _global_
# NOT RUN at full size. The grid of Pérez-Ortiz et al.'s MNIST table, with the settings of their program's
# example. The paper searched over settings for each row, so its figures will not be matched exactly.
defaults:
  - _reference_program
  - _self_
  - override /dataset: mnist

hydra:
  sweeper:
    params:
      architecture: fcn,cnn4
      objective: quad,lambda,classic,bbb
      prior: random,learnt
