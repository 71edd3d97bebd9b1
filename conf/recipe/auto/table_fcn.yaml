# @package architecture
# Tables have far fewer inputs than images.
widths: [100, 100]
