name: learnt
sigma: 0.01
