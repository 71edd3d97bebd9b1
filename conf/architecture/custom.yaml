name: custom
widths: []
target: ???
weights: null
outputs: auto
