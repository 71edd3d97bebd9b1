# @package _global_
method:
  name: subsample

certify:
  bound: kl
