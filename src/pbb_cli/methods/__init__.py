"""One module for each `method=`. It provides three functions, and the shared code needs nothing else.

- `prior_fraction(config)`: the share of the data that the prior learns from, or None.
- `run(config, split, workspace) -> Findings`. It trains only if the folder has no weights, and certifies from
  the stored file with `workspace.draw_seed()`. `pbb certify` and `pbb verify` rely on that. Every tensor that the
  bound set may shape freely has a name that starts with `posterior.`.
- `open_trained(config, weights, device) -> Trained`, for `pbb predict` and `pbb export`.

It may list `ASSUMPTIONS`, say with `count_stages(config)` how many distributions follow the prior, and
price its own grid of priors with `grid_price(config, model)`.
`_stochastic_run` does most of this for a network of stochastic weights, and `_vector_run` for other learners.
"""
