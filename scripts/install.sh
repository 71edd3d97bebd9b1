#!/bin/sh
# Usage: install.sh PYTHON VENV EXTRAS TORCH_CPU_INDEX [PIP_OPTION...]
# Installs this checkout, with EXTRAS, into the environment VENV, which PYTHON makes if it is not there.
set -eu
python=$1
venv=$2
extras=$3
index=${4%/}
shift 4
trap 'exit 1' HUP INT TERM  # or Ctrl-C could pass for a failure of the index

fail() { echo "$*" >&2; exit 1; }
is_supported() { "$1" -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 14))' 2>/dev/null; }
describe() { version=$("$1" -V 2>&1) && echo "$1 is $version" || echo "$1 does not run"; }
pip_install() { "$venv/bin/pip" install --no-compile "$@"; }

make_environment() {
    if ! is_supported "$python"; then
        remedy="Install one, and add PYTHON=/path/to/python to the make command."
        for other in python3.11 python3.12 python3.13; do
            if is_supported $other; then remedy="Add PYTHON=$other to the make command."; fi
        done
        fail "pbb needs Python 3.11 to 3.13, but $(describe "$python"). $remedy"
    fi
    # Half an environment would keep its link to this Python, even if the next try named another.
    [ -e "$venv" ] || trap 'rm -rf "$venv"' EXIT
    "$python" -m venv "$venv"
    trap - EXIT
}

# The ordinary index has a CPU build for macOS and Windows. For Linux, its torch brings NVIDIA's libraries.
wants_cpu_build() { [ -n "$index" ] && [ "$(uname)" = Linux ] && ! nvidia-smi -L >/dev/null 2>&1; }

# pip would wait for a silent index once for each package, so one request goes first. pip is given only the pages of
# these two packages, where it prefers 2.9.0+cpu to the ordinary 2.9.0. All that they need comes from the ordinary index.
install_cpu_build() {
    "$venv/bin/python" -c 'import sys, urllib.request as web; web.urlopen(sys.argv[1], timeout=5)' \
        "$index/torch/" 2>/dev/null &&
        pip_install --retries 1 "$@" --find-links "$index/torch/" --find-links "$index/torchvision/" torch torchvision
}

[ -e "$venv/bin/pip" ] || make_environment
is_supported "$venv/bin/python" ||
    fail "pbb needs Python 3.11 to 3.13, but $(describe "$venv/bin/python"). Delete $venv, and try again."
if wants_cpu_build && ! install_cpu_build "$@"; then
    echo "torch's CPU build could not be had from $index, so this takes the ordinary one, of about 6 GB." >&2
fi
pip_install "$@" --editable ".[$extras]"

# pip would byte-compile every file, on one core. This uses all the cores, and leaves out the libraries' own tests.
# As in pip, a file that does not compile is no failure: some are written for a newer Python.
"$venv/bin/python" -m compileall -qq -j 0 -x 'site-packages/.*/tests?/' "$venv/lib" src || true
