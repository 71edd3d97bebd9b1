# @package _global_
# A stochastic layer on frozen DINOv2 features. Developed on the first 1,500 examples of the shuffled CIFAR-10.
defaults:
  - _stochastic_head
  - override /architecture: pretrained
  - _self_

# The backbone is the whole cost. A higher resolution lowers the certificate, and takes longer.
dataset:
  test_limit: 2000

architecture:
  backbone: vit_small_patch14_dinov2
  weights: hub:facebook/dinov2-small
  resolution: 168

prior:
  fraction: 0.7
  epochs: 20
  batch_size: 100
  dropout: 0.3
