name: arrays
path: ???  # an .npz file with x, y and optionally x_test, y_test
