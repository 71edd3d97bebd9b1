"""From a spreadsheet-like file to numbers.

`files` has a library cut the file into a `Grid` of cells, and `layout` says which of its lines are examples (V11).
`labelled` reads their labels and groups, `columns` says what each other column is, and `features` converts it.
"""
