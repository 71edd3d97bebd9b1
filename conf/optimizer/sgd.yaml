name: sgd
lr: 0.005
momentum: 0.95
