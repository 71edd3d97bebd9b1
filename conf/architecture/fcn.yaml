name: fcn
widths: [600, 600, 600]
