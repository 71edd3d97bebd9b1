name: linear_tasks
features: 5
spread: 0.1
subspace: null
source_tasks: 0
shift: 1.0
mean: 0.0
std: 1.0
