# @package _global_
method:
  name: boosting

device: cpu
