name: synthetic
size: 100
features: 5
separation: 1.5
mean: 0.0
std: 1.0
