# Keys that every run has. The groups add their own, and `pbb train --help KEY` explains any of them.
defaults:
  - _self_
  - architecture: fcn
  - distribution: gaussian
  - objective: quad
  - optimizer: sgd
  - dataset: fmnist  # after the groups whose defaults a data set may change
  - prior: learnt
  - optional _pairs: ${prior}_${optimizer}
  - optional _families: ${distribution}_${optimizer}
  - optional _networks: ${architecture}_${optimizer}
  - optional _sizes: ${dataset}_${architecture}
  - method: backprop
  - logger: none
  - experiment: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

seed: 0
device: auto
deterministic: false

dataset:
  root: null
  merge_copies: false
  block: null
  independent: false
  limit: null
  test_limit: null
  split_seed: 0
  binary: false
  classes: null
  regression: false
  mean: null
  std: null
  reserve: 0.05
  set_aside: 0
  set_aside_hash: null
  family: null
  tasks: 20
  task_size: 500
  task: null
  moved_pixels: 100

architecture:
  stochastic: null
  inputs: scaled

prior:
  fraction: 0.5
  scale_grid: false
  choices: 1
  coincidences: false
  epochs: 30
  batch_size: auto
  largest_batch: 250
  trains: all
  optimizer: adam
  lr: 0.001
  momentum: 0.9
  schedule: cosine
  dropout: 0.2
  weight_decay: 0.0
  label_smoothing: 0.0
  noise: false
  flip: false
  shift: 0
  warp: 0.0
  erase: 0
  beta: 1.0e+7
  ridge: 0.0001
  decay: 0.0
  validation: null

objective:
  kl_penalty: 1.0
  loss: cross_entropy
  target: null

train:
  epochs: 5
  batch_size: 250
  largest_batch: 2048
  schedule: cosine
  precision: auto
  kernels: fast
  fresh_noise: false
  cuda_graph: false
  basis: weights
  sampling: weights
  last_scale: 1.0
  relative: false
  longest_gradient: 10.0
  max_kl: null
  class_weights: null

certify:
  enabled: true
  bound: kl
  per_class: false
  target: null
  method: auto
  draws: 150000
  delta: 0.025
  delta_mc: 0.01
  block_size: null
  metrics: null
  require: []
  positive: null
  threshold: null
  abstain: null
  costs: null
  cap: null
  tolerance: null

test:
  ensemble: 10
  vote: probabilities

hydra:
  output_subdir: null
  run:
    dir: ""  # runs/DATE/TIME
  sweep:
    dir: ""  # runs/DATE/TIME-sweep
