name: custom
widths: []
target: ???
weights: null
inputs: scaled
