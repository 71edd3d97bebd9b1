"""`pbb tune`: a search over settings that leaves the final certificate valid. `terms.py` says why it does."""
