name: backprop
