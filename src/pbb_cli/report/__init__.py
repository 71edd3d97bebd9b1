"""Tables and pages from stored results, which need no torch, and the wording of a run's assumptions and warnings."""
