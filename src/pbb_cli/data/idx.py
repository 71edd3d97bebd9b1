"""The IDX file format of MNIST and Fashion-MNIST."""

import gzip
import math
import struct
import zlib
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pbb_cli.errors import InputError

MAX_BYTES = 8 << 30


def read_idx(path: Path, *, dimensions: int) -> NDArray[np.uint8]:
    """An array of bytes. Compression is told from the content, since browsers unpack without renaming."""

    def damaged(reason: object) -> InputError:
        return InputError(f"Cannot read {path}: {reason}. Delete it and get a fresh copy.")

    try:
        with path.open("rb") as raw:
            file = gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
            header = file.read(4 + 4 * dimensions)
            if len(header) < 4 + 4 * dimensions or header[:4] != bytes([0, 0, 8, dimensions]):
                raise damaged(f"it is not a {dimensions}-dimensional IDX file of bytes")
            shape = struct.unpack(f">{dimensions}I", header[4:])
            size = math.prod(shape)
            if not 0 < size <= MAX_BYTES:
                raise damaged(f"its header declares {size:,} bytes, and the limit is 1 to {MAX_BYTES:,}")
            body = file.read(size + 1)
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise damaged("it is truncated or corrupt") from None
    except OSError as error:
        raise damaged(error.strerror) from None
    if len(body) != size:
        raise damaged("it is truncated" if len(body) < size else "it is longer than its header says")
    return np.frombuffer(body, np.uint8).reshape(shape)
