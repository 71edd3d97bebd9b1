# @package _global_
# The settings of Dong, Mao and Qi's Fashion-MNIST study. With -m it runs all 16 combinations.
defaults:
  - _reference_program
  - _self_

prior:
  epochs: 10  # the study does not say

objective:
  kl_penalty: 0.1

train:
  epochs: 10

hydra:
  sweeper:
    params:
      architecture: fcn,cnn4
      objective: quad,lambda,classic,bbb
      prior: random,learnt
