"""Tables and plots, made from stored results alone. Nothing here imports torch."""
