# @package _global_
# With -m, the 8 rows of Pérez-Ortiz et al.'s Table 1 that have a learnt prior.
defaults:
  - _paper_learnt
  - override /dataset: mnist
  - _self_

hydra:
  sweeper:
    params:
      architecture: fcn,cnn4
