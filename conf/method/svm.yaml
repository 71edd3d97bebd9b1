# @package _global_
method:
  name: svm

certify:
  bound: kl
