"""The Makefile's install, with the real pip, a made-up project, and made-up wheels on a local server."""

import http.server
import io
import os
import re
import shutil
import subprocess
import sys
import threading
import tomllib
import zipfile

import pytest
from support import ROOT

TORCH_OF_TORCHVISION = {"0.24.0": "2.9.0", "0.25.0": "2.10.0"}
# The project's build needs no package, since it only hands over a finished wheel.
PYPROJECT = """
[build-system]
requires = []
build-backend = "backend"
backend-path = ["."]
# "torch>=2.9", "torchvision>=0.24"
"""
BACKEND = """
import shutil

def build_editable(wheel_directory, config_settings=None, metadata_directory=None):
    shutil.copy("project-1-py3-none-any.whl", wheel_directory)
    return "project-1-py3-none-any.whl"
"""


def wheel(name, version, *requirements):
    fields = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    files = {
        "METADATA": "\n".join([*fields, *(f"Requires-Dist: {each}" for each in requirements)]),
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any",
        "RECORD": "",
    }
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for file, text in files.items():
            archive.writestr(f"{name}-{version}.dist-info/{file}", text)
    return {f"{name}-{version}-py3-none-any.whl": content.getvalue()}


def wheels_of(index):
    """Only the ordinary torch needs `cuda`, and the makers' index has a `sympy` that must not be taken."""
    build, needs, sympy = ("", ["sympy", "cuda"], "1") if index == "ordinary" else ("+cpu", ["sympy"], "2")
    found = wheel("cuda", "1") | wheel("sympy", sympy)
    for torchvision, torch in TORCH_OF_TORCHVISION.items():
        found |= wheel("torch", torch + build, *needs)
        found |= wheel("torchvision", torchvision + build, f"torch=={torch}")
    return found


class Index(http.server.BaseHTTPRequestHandler):
    """Serves /INDEX/PACKAGE/ and the files that it links to. The name of the index says how it fails."""

    def do_GET(self):
        _, index, package, file = self.path.replace("%2B", "+").split("/")
        self.server.asked.add(index)
        if index == "silent":
            self.server.released.wait()
        elif index == "forbidden" or (index == "no-files" and file):
            self.send_error(403)
        else:
            wheels = wheels_of(index)
            links = "".join(
                f'<a href="{name}">{name}</a>' for name in wheels if name.startswith(f"{package}-")
            )
            self.send_response(200)
            self.send_header("Content-Type", "application/zip" if file else "text/html")
            self.end_headers()
            self.wfile.write(wheels[file] if file else f"<!DOCTYPE html>{links}".encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Index) as running:
        running.asked, running.released = set(), threading.Event()
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield running
        running.released.set()
        running.shutdown()


class Checkout:
    """The real Makefile and its script, in a project that needs only torch and torchvision."""

    def __init__(self, path, url):
        self.path, self.url = path, url
        for folder in ("scripts", "programs"):
            (path / folder).mkdir(parents=True)
        for file in ("Makefile", "scripts/install.sh"):
            shutil.copy(ROOT / file, path / file)
        (path / "pyproject.toml").write_text(PYPROJECT)
        (path / "backend.py").write_text(BACKEND)
        for name, content in wheel("project", "1", "torch>=2.9", "torchvision>=0.24").items():
            (path / name).write_bytes(content)
        self.add_program("uname", "echo Linux")
        self.add_program("nvidia-smi", "false")
        # Installing pip into each environment, and compiling it, would take most of these tests' time.
        borrow_pip = (
            f'''printf '#!/bin/sh\\nexec {sys.executable} -m pip --python %s "$@"' "$3" > "$3/bin/pip"'''
        )
        for name in ("python3", "python3.11"):
            self.add_program(
                name,
                f'[ "$2" = venv ] || exec {sys.executable} "$@"\n'
                f'{sys.executable} "$@" --without-pip && {borrow_pip} && chmod +x "$3/bin/pip"',
            )

    def add_program(self, name, body):
        (program := self.path / "programs" / name).write_text(f"#!/bin/sh\n{body}\n")
        program.chmod(0o755)

    def add_python(self, name, version):
        pretend = f"import sys; sys.version_info = {version}"
        answer = f"echo Python {'.'.join(map(str, version))}"
        self.add_program(
            name, f'if [ "$1" = -V ]; then {answer}; else {sys.executable} -c "{pretend}; $2"; fi'
        )

    def make(self, *arguments, index="cpu"):
        environment = {
            "PATH": f"{self.path / 'programs'}:{os.environ['PATH']}",
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_INDEX_URL": f"{self.url}/ordinary",
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
            "PIP_NO_CACHE_DIR": "1",
            "TORCH_CPU_INDEX": index and f"{self.url}/{index}",
        }
        command = ["make", *(arguments or [".venv/.installed"])]
        return subprocess.run(
            command, cwd=self.path, env=environment, capture_output=True, text=True, timeout=120
        )

    def installed(self):
        return {path.stem for path in self.path.glob(".venv*/lib/*/site-packages/*.dist-info")} - {
            "project-1"
        }


@pytest.fixture
def checkout(tmp_path, server):
    return Checkout(tmp_path / "checkout", f"http://127.0.0.1:{server.server_port}")


CPU_BUILD = {"torch-2.10.0+cpu", "torchvision-0.25.0+cpu", "sympy-1"}
ORDINARY_BUILD = {"torch-2.10.0", "torchvision-0.25.0", "sympy-1", "cuda-1"}


def test_with_no_gpu_only_torch_and_torchvision_come_from_the_cpu_index(checkout):
    assert checkout.make().returncode == 0
    assert checkout.installed() == CPU_BUILD


def test_the_oldest_versions_are_cpu_builds_too(checkout):
    assert "No module named pytest" in checkout.make("test-oldest").stderr  # so the install came to its end
    assert checkout.installed() == {"torch-2.9.0+cpu", "torchvision-0.24.0+cpu", "sympy-1"}


@pytest.mark.parametrize("index", ["forbidden", "silent", "no-files"])
def test_an_index_that_is_out_of_reach_gives_way_to_the_ordinary_one(checkout, index):
    outcome = checkout.make(index=index)
    assert outcome.returncode == 0 and "so this takes the ordinary one" in outcome.stderr
    assert checkout.installed() == ORDINARY_BUILD


@pytest.mark.parametrize(("gpu", "index"), [("true", "cpu"), ("false", "")])
def test_a_gpu_or_an_empty_address_takes_the_ordinary_build(checkout, server, gpu, index):
    checkout.add_program("nvidia-smi", gpu)
    assert "CPU build" not in checkout.make(index=index).stderr
    assert checkout.installed() == ORDINARY_BUILD and server.asked == {"ordinary"}


def test_the_pythons_that_the_project_excludes_are_refused_before_anything_is_made(checkout):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    oldest, too_new = map(int, re.findall(r"3\.(\d+)", project["requires-python"]))
    for minor in (oldest - 1, too_new):
        checkout.add_python("python3", (3, minor, 0))
        message = checkout.make("run").stderr
        assert (
            f"3.{oldest} to 3.{too_new - 1}, but python3 is Python 3.{minor}.0. Add PYTHON=python3."
            in message
        )
        assert not (checkout.path / ".venv").exists()


def test_an_environment_that_could_not_be_finished_is_removed(checkout):
    checkout.add_program(
        "python3", '[ "$2" != venv ] || { mkdir -p "$3/bin"; echo No ensurepip >&2; false; }'
    )
    assert "No ensurepip" in checkout.make("run").stderr
    assert not (checkout.path / ".venv").exists()


def test_an_environment_of_another_python_is_named_and_kept(checkout):
    checkout.add_python("python", (3, 9, 1))
    checkout.add_program("pip", "true")
    shutil.copytree(checkout.path / "programs", checkout.path / ".venv" / "bin")
    assert ".venv/bin/python is Python 3.9.1. Delete .venv" in checkout.make("run").stderr
    assert (checkout.path / ".venv" / "bin" / "pip").exists()
