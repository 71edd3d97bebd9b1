# @package _global_
# Recursive PAC-Bayes from a random prior, with the dense network. Developed on MNIST.
defaults:
  - override /method: recursive
  - override /prior: random
  - override /objective: kl
  - override /optimizer: adam
  - _self_

optimizer:
  lr: 0.0005

train:
  epochs: 10

certify:
  draws: 400000
