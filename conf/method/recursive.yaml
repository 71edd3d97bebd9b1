# @package _global_
method:
  name: recursive
  stages: 8
  gamma: 0.5

train:
  basis: weights

certify:
  bound: kl
