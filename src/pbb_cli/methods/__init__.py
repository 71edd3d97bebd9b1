"""One module or package for each `method=`, with `build = ` its `base.Method`."""
