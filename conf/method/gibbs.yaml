# @package _global_
method:
  name: gibbs

certify:
  bound: kl
