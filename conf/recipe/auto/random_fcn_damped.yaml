# @package _global_
# The middle layers of a dense network are not worth their KL. Trained, they stay at their random start, and they take
# half of each step.
architecture:
  stochastic: ends

train:
  epochs: 15
