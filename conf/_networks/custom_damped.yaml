# @package _global_
# Its last layer may have been trained already.
train:
  last_scale: 1.0
