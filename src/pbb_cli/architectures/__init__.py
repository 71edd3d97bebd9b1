"""One module for each `architecture=`, with `build(config, input_shape, classes, dropout) -> nn.Sequential`.

They are ordinary networks that return logits, and know nothing of PAC-Bayes. If the first layer has a
`measure(inputs)`, it is called once, on scaled inputs from the prior set.
"""
