name: lean
widths: []
cells: 6
