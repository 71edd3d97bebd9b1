name: fmnist
# MNIST's statistics, which owe nothing to this data set.
mean: 0.1307
std: 0.3081
