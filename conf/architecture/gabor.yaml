name: gabor
widths: []
