name: cnn15
widths: [1024, 512]
