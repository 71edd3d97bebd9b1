"""Fitting a prior and a posterior.

Only two faults here could make a certificate invalid: a leak into the prior, and a prior's scale that is off the grid
that the union bound covers. `Parametrisation.prior` rounds the scale to that grid.
"""
