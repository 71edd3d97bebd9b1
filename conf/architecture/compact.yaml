name: compact
widths: [32, 64, 128]
depth: 2
whiten: false
mirror: false
