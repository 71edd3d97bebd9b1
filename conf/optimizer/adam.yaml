name: adam
lr: 0.00001
momentum: 0.9
