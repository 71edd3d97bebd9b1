name: lean
widths: []
filters: 8
kernel: 3
cells: 6
power: 0.33
