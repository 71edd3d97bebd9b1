name: custom
widths: []
target: ???
outputs: auto
