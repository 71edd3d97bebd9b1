"""Times the encoding of texts beside `sentence-transformers`, which must be installed too.

Both have their model loaded, and go from a list of strings to an array, with no cache.
"""

import argparse
import json
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from benchmarks import ROOT
from benchmarks.timing import Figures, in_turns
from pbb_cli.data.encoder import describe_encoder, tokenizer_of
from pbb_cli.networks.text_encoder import TextEncoder
from pbb_cli.runtime.randomness import CPU
from pbb_cli.standalone import read_texts

_MODEL, _TOKENS = "sentence-transformers/all-MiniLM-L6-v2", 256


def _timed(encode: Callable[[Sequence[str]], Any], texts: Sequence[str]) -> Figures:
    started = time.perf_counter()
    encode(texts)
    return {"seconds": time.perf_counter() - started}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.encoding", description=__doc__)
    parser.add_argument("file", type=Path, help="a CSV with thousands of texts in its first column")
    texts = (
        pd.read_csv(parser.parse_args().file)
        .iloc[:, 0]
        .drop_duplicates()
        .sample(frac=1, random_state=0)
        .tolist()
    )
    from sentence_transformers import SentenceTransformer, __version__

    encoder = describe_encoder(_MODEL, _TOKENS)
    tokenizer, embed = tokenizer_of(_MODEL, encoder), TextEncoder(_MODEL, encoder).on_arrays(CPU)
    encoders = {
        "pbb": lambda some: embed(read_texts(some, tokenizer)[0]),
        "peer": SentenceTransformer(_MODEL, device="cpu").encode,
    }
    ours, theirs = (encode(texts[:100]) for encode in encoders.values())
    np.testing.assert_allclose(ours / np.linalg.norm(ours, axis=1, keepdims=True), theirs, atol=1e-4)
    cases = {
        "100 short texts": texts[:100],
        f"{len(texts):,} short texts": texts,
        "300 long texts": [" ".join(texts[start : start + 15]) for start in range(0, 4500, 15)],
    }
    rows = {
        name: in_turns(
            {who: partial(_timed, encode, some) for who, encode in encoders.items()}, enough_seconds=20
        )
        for name, some in cases.items()
    }
    terms = {
        "model": _MODEL,
        "peer": __version__,
        "torch": torch.__version__,
        "threads": torch.get_num_threads(),
    }
    record = json.dumps({"terms": terms, "rows": rows}, indent=2)
    (ROOT / "results" / "benchmark-encoding.json").write_text(record + "\n", encoding="utf-8")
    print(record)
    return 0


if __name__ == "__main__":
    sys.exit(main())
