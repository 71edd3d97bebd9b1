"""Composes `conf/` and a command line into settings."""
