"""`pbb tune`: a search over settings that leaves the final certificate valid. `data_budget.py` says why."""
