name: classic
