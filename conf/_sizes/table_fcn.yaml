# @package _global_
# Tables have far fewer inputs than images.
architecture:
  widths: [100, 100]
