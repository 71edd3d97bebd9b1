name: mnist
# Round constants. MNIST's published mean was measured on the bound set too, so it would leak.
mean: 0.0
std: 0.25
