name: gabor
widths: []
orientations: 4
wavelength: 4.0
cells: 7
upright: false
