import gzip
import hashlib
import http.server
import struct
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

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
    """The first part of the path says how the mirror behaves."""

    def do_GET(self):
        kind, start = self.path.split("/")[1], int(self.headers.get("Range", "bytes=0-")[6:-1])
        self.server.requests.append((kind, start))
        idx = IMAGES if "images" in self.path else LABELS
        body = {"html": b"\n<!DOCTYPE html><p>Log in", "wrong": CONTENT[::-1], "idx": idx}.get(kind, CONTENT)
        if kind in ("html", "no-ranges", "cut-no-ranges"):
            start = 0
        if kind == "forbidden" or start >= len(body):
            self.send_error(403 if kind == "forbidden" else 416)
            return
        body = body[start:]
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if kind in ("trickling", "slow"):
            step = 1 if kind == "trickling" else 20_000
            with suppress(ConnectionError):
                for at in range(0, len(body), step):
                    self.wfile.write(body[at : at + step])
                    self.server.released.wait(0.1)
            return
        most = {"cut": 1000, "stalled": 1000, "flaky": 100_000, "cut-no-ranges": 100_000}.get(kind)
        self.wfile.write(body[:most])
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
    ("kind", "cause", "keeps_a_part"),
    [
        ("forbidden", "HTTP 403", False),
        ("html", "web page", False),
        ("wrong", "checksum", False),
        ("cut", "cut short.*go on from the 1,000 bytes", True),
        ("cut-no-ranges", "cut short", True),
        ("stalled", "stalled", True),
        ("trickling", "stalled", True),
    ],
)
def test_a_bad_mirror_is_given_up_and_the_next_is_tried(
    server, tmp_path, monkeypatch, kind, cause, keeps_a_part
):
    with monkeypatch.context() as patch, pytest.raises(InputError, match=cause):
        patch.setattr(locations, "STALL_SECONDS", 0.5 if cause == "stalled" else 20)
        fetch(server, tmp_path / "d" / "file", kind)
    assert files_in(tmp_path / "d") == (["file.part"] if keeps_a_part else [])
    fetch(server, tmp_path / "d" / "file", "forbidden" if cause == "stalled" else kind, "good")
    assert files_in(tmp_path / "d") == ["file"] and (tmp_path / "d" / "file").read_bytes() == CONTENT
    assert (server.requests[-1][1] > 0) == keeps_a_part


@pytest.mark.parametrize(
    ("part", "kinds", "starts"),
    [
        (CONTENT[:5], ["good"], [5]),
        (CONTENT[:5], ["html", "forbidden", "good"], [5, 5, 5]),
        (CONTENT[:5], ["no-ranges"], [5]),
        (CONTENT[:5], ["flaky"], [5, 100_005, 200_005]),
        (CONTENT, ["good"], [len(CONTENT)]),
        (b"wrong", ["good"], [5, 0]),
        (CONTENT + b"!", ["good"], [len(CONTENT) + 1, 0]),
    ],
    ids=["plain", "bad mirrors", "no ranges", "breaks", "whole", "wrong", "too long"],
)
def test_a_download_goes_on_from_a_partial_file(server, tmp_path, part, kinds, starts):
    (tmp_path / "d").mkdir()
    (tmp_path / "d" / "file.part").write_bytes(part)
    fetch(server, tmp_path / "d" / "file", *kinds)
    assert [start for _, start in server.requests] == starts
    assert files_in(tmp_path / "d") == ["file"] and (tmp_path / "d" / "file").read_bytes() == CONTENT


def test_a_slow_transfer_is_not_a_stall(server, tmp_path, monkeypatch):
    monkeypatch.setattr(locations, "STALL_SECONDS", 1.0)  # and the whole takes longer
    fetch(server, tmp_path / "file", "slow")
    assert server.requests == [("slow", 0)]


def test_a_file_without_end_is_given_up(server, tmp_path, monkeypatch):
    monkeypatch.setattr(locations, "_MAX_BYTES", 1000)
    with pytest.raises(InputError, match="checksum"):
        fetch(server, tmp_path / "d" / "file", "good")
    assert files_in(tmp_path / "d") == []


def test_progress_is_shown_and_ctrl_c_keeps_what_has_come(server, tmp_path):
    class Impatient(Progress):
        @contextmanager
        def task(self, description):
            def show(share):
                assert 0 < share < 1
                raise KeyboardInterrupt

            yield show

    with pytest.raises(KeyboardInterrupt):
        fetch(server, tmp_path / "d" / "file", "good", progress=Impatient())
    assert files_in(tmp_path / "d") == ["file.part"]


def test_runs_that_start_together_download_once(server, tmp_path):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: fetch(server, tmp_path / "file", "good"), range(4)))
    assert server.requests == [("good", 0)] and (tmp_path / "file").read_bytes() == CONTENT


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
