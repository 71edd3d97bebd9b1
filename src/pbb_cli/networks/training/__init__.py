"""Fitting a prior and a posterior.

Only two faults here could make a certificate invalid: a leak into the prior, and a prior's scale that is off the grid
that is paid for. `PosteriorLearner.prior` rounds it to that grid.
"""
