"""From a spreadsheet-like file to numbers: `files` reads cells, `columns` types them, `cells` converts them."""
