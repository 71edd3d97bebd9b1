name: cnn4
widths: [128]
