"""From a spreadsheet-like file to numbers: `files` reads it, `columns` types it, `features` converts it.

`layout` guesses the titles and the header from the first rows. For a training file, `sample` judges those guesses again
against the whole file, and reads it again if they were wrong (V11).
"""
