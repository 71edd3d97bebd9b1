# @package _global_
# Every option keeps its own defaults.
