# The config groups. Each key's own default is beside its meaning, in src/pbb_cli/settings/, and the files here hold what
# an option or a preset changes. A later group overrides an earlier one. `pbb train --help KEY` explains any key.
defaults:
  - _self_
  - architecture: fcn
  - objective: quad
  - optimizer: sgd
  - dataset: fmnist
  - prior: learnt
  - recipe: auto
  - optional recipe@_global_: ${recipe}/${prior}_${optimizer}
  # Hydra takes a group only once for each package, so this line reaches the same folder by another name.
  - optional recipe/auto@_global_: ../${recipe}/${prior}_${architecture}_${optimizer}
  - optional recipe@prior: ${recipe}/${prior}_${dataset}_${architecture}
  - optional recipe@architecture: ${recipe}/${dataset}_${architecture}
  - architecture.adapter: null
  - distribution: gaussian
  - method: backprop
  - logger: none
  - experiment: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

hydra:
  output_subdir: null
  run:
    dir: ""  # runs/DATE/TIME
  sweep:
    dir: ""  # runs/DATE/TIME-sweep
