name: learnt
