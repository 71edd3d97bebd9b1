name: lean
widths: []
