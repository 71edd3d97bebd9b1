"""Runs a frozen encoder over the tokens in raw rows. Those of the training data are cached on disk.

The encoder is the same under every draw, so a method is handed the embeddings as if they were columns of the table.
"""

import functools
from contextlib import suppress
from pathlib import Path

import numpy as np
import platformdirs

from pbb_cli import standalone
from pbb_cli.arrays import Array, Device
from pbb_cli.data.dataset import hash_arrays
from pbb_cli.data.schema import DataSchema, Encoder
from pbb_cli.runtime.atomic import atomic_file
from pbb_cli.runtime.monitor import Progress

_TOKENS_PER_FILE = 16_384  # which take a few seconds, so a stopped run loses little


def on_rows(embed: standalone.Layer, schema: DataSchema) -> standalone.Layer:
    """Return a function of raw rows, from one that maps rows of tokens to embeddings."""
    assert schema.table and schema.encoder
    columns, most_tokens = len(schema.table.features), schema.encoder.tokens
    return lambda rows: standalone.embedded(rows, columns, most_tokens, embed)


def _open(source: str, encoder: Encoder, device: Device) -> standalone.Layer:
    from pbb_cli.networks.text_encoder import TextEncoder  # torch and transformers take seconds to import
    from pbb_cli.runtime.randomness import CPU

    return TextEncoder(source, encoder).on_arrays(device or CPU)


def embedder(source: str, schema: DataSchema, device: Device) -> standalone.Layer:
    """Return the function for new rows, of which nothing is kept."""
    assert schema.encoder
    return on_rows(functools.partial(_once_each, _open(source, schema.encoder, device)), schema)


def cached_embedder(source: str, schema: DataSchema, device: Device, progress: Progress) -> standalone.Layer:
    """Return the function for a data set. Its texts are taken in one order, so that every split shares the cache."""
    encoder = schema.encoder
    assert encoder
    opened = functools.cache(lambda: _open(source, encoder, device))
    folder = platformdirs.user_cache_path("pbb", appauthor=False) / "text-cache"

    def embed(distinct: Array) -> Array:
        totals, parts = (distinct > 0).sum(1).cumsum(), []
        edges = np.flatnonzero(np.diff(totals // _TOKENS_PER_FILE)) + 1
        with progress.task("encoding") as show:
            for done, chunk in enumerate(np.split(distinct, edges)):
                show(done / (len(edges) + 1))
                key = hash_arrays(chunk, np.array([encoder.sha256, getattr(device, "type", "cpu")]))
                parts.append(_through_cache(folder / f"{key[:32]}.npy", chunk, lambda rows: opened()(rows)))
        return np.concatenate(parts)

    return on_rows(functools.partial(_once_each, embed), schema)


def _once_each(embed: standalone.Layer, tokens: Array) -> Array:
    """Return each row's embedding. `embed` is handed the distinct rows, from the shortest to the longest."""
    keyed = np.column_stack([(tokens > 0).sum(1), tokens]).astype(">u4", order="C")
    _, firsts, places = np.unique(
        keyed.view(f"V{4 * keyed.shape[1]}")[:, 0], return_index=True, return_inverse=True
    )
    return embed(tokens[firsts])[places]


def _through_cache(path: Path, tokens: Array, embed: standalone.Layer) -> Array:
    with suppress(OSError, ValueError, EOFError):
        return np.load(path)
    found = embed(tokens)
    with suppress(OSError):  # a cache that cannot be written costs only time
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with atomic_file(path, is_private=True) as file:
            np.save(file, found)
    return found
