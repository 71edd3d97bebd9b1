name: bbb
