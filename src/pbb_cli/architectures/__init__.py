"""One module for each `architecture=`, with `build(config, input_shape, classes, dropout) -> nn.Sequential`.

They are ordinary networks that return logits, and know nothing of PAC-Bayes.
"""
