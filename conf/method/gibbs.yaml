# @package _global_
method:
  name: gibbs
  thresholds: 15
  inverse_temperature: null

certify:
  bound: kl
