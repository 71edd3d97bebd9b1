"""One module for each `dataset=`, with `load(config, progress) -> Dataset`."""
