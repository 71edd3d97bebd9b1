name: linear_tasks
mean: 0.0
std: 1.0
