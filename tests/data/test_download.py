import gzip
import hashlib
import http.server
import struct
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from pbb_cli.data import locations
from pbb_cli.data.sources import mnist
from pbb_cli.errors import InputError
from pbb_cli.runtime.monitor import Progress

CONTENT = bytes(range(256)) * 1000
MD5 = hashlib.md5(CONTENT).hexdigest()
IMAGES = gzip.compress(struct.pack(">4B3I", 0, 0, 8, 3, 2, 28, 28) + bytes(2 * 784))
LABELS = gzip.compress(struct.pack(">4BI", 0, 0, 8, 1, 2) + b"\1\2")


class Mirror(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        kind = self.path.split("/")[1]
        idx = IMAGES if "images" in self.path else LABELS
        body = {"html": b"\n<!DOCTYPE html><p>Log in", "wrong": CONTENT[::-1], "idx": idx}.get(kind, CONTENT)
        self.send_response(403 if kind == "forbidden" else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[:1000] if kind in ("cut", "stalled", "forbidden") else body)
        if kind == "stalled":
            self.server.released.wait(10)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Mirror) as running:
        running.requests, running.released = [], threading.Event()
        running.url = f"http://127.0.0.1:{running.server_port}"
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield running
        running.released.set()
        running.shutdown()


def fetch(server, target, *kinds, progress=None):
    urls = [f"{server.url}/{kind}" for kind in kinds]
    locations.download(urls, target, md5=MD5, progress=progress or Progress())


def files_in(folder):
    return [file.name for file in folder.iterdir() if file.name != ".lock"]


@pytest.mark.parametrize(
    ("kind", "cause"),
    [
        ("forbidden", "HTTP 403"),
        ("html", "web page"),
        ("wrong", "checksum"),
        ("cut", "checksum"),
        ("stalled", "timed out"),
    ],
)
def test_a_bad_mirror_leaves_nothing_and_the_next_is_tried(server, tmp_path, monkeypatch, kind, cause):
    monkeypatch.setattr(locations, "TIMEOUT_SECONDS", 0.3 if kind == "stalled" else 20)
    with pytest.raises(InputError, match=cause):
        fetch(server, tmp_path / "d" / "file", kind)
    assert files_in(tmp_path / "d") == []
    fetch(server, tmp_path / "d" / "file", kind, "good")
    assert files_in(tmp_path / "d") == ["file"] and (tmp_path / "d" / "file").read_bytes() == CONTENT


def test_progress_is_shown_and_ctrl_c_leaves_no_partial_file(server, tmp_path):
    class Impatient(Progress):
        @contextmanager
        def task(self, description):
            def show(share):
                assert 0 < share < 1
                raise KeyboardInterrupt

            yield show

    with pytest.raises(KeyboardInterrupt):
        fetch(server, tmp_path / "d" / "file", "good", progress=Impatient())
    assert files_in(tmp_path / "d") == []


def test_runs_that_start_together_download_once(server, tmp_path):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: fetch(server, tmp_path / "file", "good"), range(4)))
    assert server.requests == ["/good"] and (tmp_path / "file").read_bytes() == CONTENT


def test_a_data_set_is_downloaded_into_the_cache_and_an_unfinished_download_is_completed(
    pbb, server, tmp_path, monkeypatch
):
    checksums = {
        f"{name}.gz": hashlib.md5(IMAGES if "images" in name else LABELS).hexdigest() for name in mnist.FILES
    }
    mirrors = [f"{server.url}/forbidden/", f"{server.url}/idx/"]
    monkeypatch.setattr(mnist, "mirrors_and_checksums", lambda source: (mirrors, checksums))
    assert "2 training" in pbb("data", "fmnist").out
    (tmp_path / "cache" / "fmnist" / "t10k-labels-idx1-ubyte.gz").unlink()
    assert pbb("data", "fmnist").status == pbb("data", "fmnist").status == 0
    assert len(server.requests) == 2 * 5
