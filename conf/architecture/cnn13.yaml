# @package _global_
architecture:
  name: cnn13
  widths: [1024, 512]

# With no normalisation, a network this deep stays at chance under longer steps, or with dropout.
prior:
  lr: 0.0002
  dropout: 0.0
  epochs: 15
