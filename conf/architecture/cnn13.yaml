name: cnn13
widths: [1024, 512]
