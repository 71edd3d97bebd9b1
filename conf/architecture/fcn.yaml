name: fcn
