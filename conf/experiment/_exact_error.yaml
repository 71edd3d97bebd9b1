# @package _global_
# A posterior that trains on its exact chance of an error. Its KL counts little at first, or it would settle early.
objective:
  loss: zero_one

optimizer:
  lr: 0.06

train:
  kl_warm_up: 0.3

certify:
  draws: 5000000
