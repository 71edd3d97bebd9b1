"""Words, tables, figures and pages made from stored results. Nothing here needs torch."""
