name: predictions
path: ???
positive: ${certify.positive}
# Nothing is scaled, so no rows are set aside to measure it.
mean: 0.0
std: 1.0
