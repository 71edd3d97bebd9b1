# @package _global_
# NOT RUN at full size. With -m, the 4 rows of Pérez-Ortiz et al.'s Table 4 that have a learnt prior. Use a GPU.
defaults:
  - _paper_learnt
  - override /dataset: mnist
  - override /architecture: cnn4
  - override /distribution: laplace
  - _self_
