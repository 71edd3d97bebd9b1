# @package _global_
# Each file in auto/ holds the defaults that suit some options together, and applies when all are chosen. `--cfg job`
# lists those that apply.
