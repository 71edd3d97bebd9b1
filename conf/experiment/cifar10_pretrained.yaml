# @package _global_
# A stochastic layer on frozen DINOv2 features. Developed on the first 600 examples of the shuffled data.
defaults:
  - _stochastic_head
  - override /architecture: pretrained
  - override /dataset: cifar10
  - _self_

# The backbone is the whole cost. More examples, or a higher resolution, lower the certificate.
dataset:
  limit: 12000
  test_limit: 2000

architecture:
  backbone: vit_small_patch14_dinov2
  weights: hub:facebook/dinov2-small
  resolution: 112

prior:
  fraction: 0.35
  epochs: 20
  batch_size: 100
  dropout: 0.3
