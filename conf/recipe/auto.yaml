# @package _global_
# Each file in auto/ holds the defaults that suit two options together, and applies when both are chosen. `--cfg job`
# lists those that apply.
