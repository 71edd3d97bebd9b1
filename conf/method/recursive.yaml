# @package _global_
method:
  name: recursive

train:
  basis: weights

certify:
  bound: kl
