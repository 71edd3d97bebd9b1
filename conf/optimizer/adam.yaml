name: adam
lr: 0.0001
momentum: 0.9
