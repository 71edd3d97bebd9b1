"""Copies of a run's curves, settings and certificate, for experiment trackers.

`logger=NAME` is the module `NAME.py`, whose `build` takes the run's folder and returns a `Tracker` (see `base.py`).
Nothing that a tracker holds is ever read into a run, and no run stores a tracker's address.
"""
