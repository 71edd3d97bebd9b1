"""An earlier run's posterior as the prior, or a draw from its hyper-posterior. `networks/inherit.py` loads it."""
