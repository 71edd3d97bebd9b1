name: compact
widths: [32, 64, 128]
