"""Signs that rows are not independent, or that a column gives the target away (V13).

`questions.py` runs every test and words the stop. Each of the other modules holds one family of tests. They look at
the bound set too, which is safe, because all that they can do is to stop a run.
"""
