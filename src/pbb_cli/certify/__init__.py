"""Turns claims into certificates: it checks a predictor, measures its risks, and divides δ."""
