"""The studies that the docs quote. Run one with `python -m scripts.NAME`."""
