# @package _global_
method:
  name: svm
  kernel: rbf
  bound: pac
  tau: 50.0
  folds: 0

certify:
  bound: kl
