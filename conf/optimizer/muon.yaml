name: muon
lr: 0.0003
momentum: 0.9
