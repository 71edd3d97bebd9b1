"""From a spreadsheet-like file to numbers: `files` reads it, `columns` types it, `features` converts it."""
