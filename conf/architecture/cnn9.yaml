name: cnn9
widths: [1024, 512]
