name: quad
