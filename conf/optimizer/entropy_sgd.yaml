name: entropy_sgd
