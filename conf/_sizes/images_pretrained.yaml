# @package _global_
dataset:
  image_size: 224
