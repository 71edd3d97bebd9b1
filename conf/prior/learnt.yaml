name: learnt
sigma: 0.005
