# @package train
# Your module's last layer may have been trained already.
last_scale: 1.0
