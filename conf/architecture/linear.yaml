name: linear
widths: []
