# @package _global_
architecture:
  name: cnn9
  widths: [1024, 512]

# With no normalisation, a network this deep stays at chance under longer steps, or with dropout.
prior:
  lr: 0.0005
  dropout: 0.0
  epochs: 15
