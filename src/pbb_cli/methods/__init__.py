"""One module for each `method=`, with `prior_fraction(config)` and `run(config, split, workspace)`."""
