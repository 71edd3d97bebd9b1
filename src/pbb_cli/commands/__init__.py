"""The work behind `predict`, `export`, `verify`, `check` and `assess`. None of it changes a finished run."""
