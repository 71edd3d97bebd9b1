# @package prior
# A dense network overfits photographs long before it stops gaining.
lr: 0.001
dropout: 0.2
