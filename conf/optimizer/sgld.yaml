name: sgld
lr: 0.001
momentum: 0.95
beta: 1.0e+11
