#!/bin/sh
# Usage: get_fmnist.sh PBB PYTHON
# Makes Fashion-MNIST available: from disk, from its mirrors, or else from Debian's package.
# The package is unpacked into pbb's cache, so this needs no root and leaves the system as it was.
set -eu
pbb=$1
python=$2

"$pbb" data fmnist && exit 0

echo "Trying Debian's package dataset-fashion-mnist instead." >&2
command -v apt-get >/dev/null || { echo "This machine has no apt-get." >&2; exit 1; }
folder=$("$python" -c 'from pbb_cli.data.locations import data_roots; print(data_roots(None)[-1])')/fmnist
mkdir -p "$folder"
scratch=$(mktemp -d "$folder/.apt.XXXXXX")
trap 'rm -rf "$scratch"' EXIT
(
    cd "$scratch"
    mkdir -p lists/partial cache
    set -- -qq -o "Dir::State::Lists=$PWD/lists" -o "Dir::Cache=$PWD/cache" -o "APT::Sandbox::User=$(id -un)"
    apt-get "$@" update || true  # one broken source need not matter
    apt-get "$@" download dataset-fashion-mnist
    dpkg-deb --extract ./*.deb unpacked
)
mv "$scratch"/unpacked/usr/share/datasets/fashion-mnist/*.gz "$folder"
"$pbb" data fmnist
