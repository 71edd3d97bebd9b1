name: recursive
stages: 8
gamma: 0.5
