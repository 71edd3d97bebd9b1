"""Reading data sets, splitting them, and learning their preprocessing from the prior set."""
