name: suzuki
lr: 0.001
momentum: 0.95
beta: 1.0e+11
ridge: 0.001
decay: 0.0
