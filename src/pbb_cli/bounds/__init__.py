"""The inequalities, as pure functions of floats. Nothing here imports torch, and every limit rounds up."""
