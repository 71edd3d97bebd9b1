name: sgd
lr: 0.001
momentum: 0.95
