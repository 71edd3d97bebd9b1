name: synthetic
mean: 0.0
std: 1.0
