"""Train a distribution over a network's weights and certify its risk with a PAC-Bayes bound."""

__version__ = "0.3.0"
