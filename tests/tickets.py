"""Made-up support tickets, and a tiny encoder that knows their words."""

import itertools
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from support import save_table

TOPICS = {
    "billing": ["invoice", "refund", "charged"],
    "login": ["password", "locked", "username"],
    "shipping": ["parcel", "courier", "delayed"],
}
FILLERS = ["".join(letters) for letters in itertools.product("bdklmnst", "aeiou", ["ra", "ni", "vo"])]


def tickets(count, seed=0, noise=0.0):
    """Each text has three words of its team's among some that mean nothing. `noise` is the share of wrong teams."""
    generator = np.random.default_rng(seed)
    teams = generator.integers(3, size=count)
    texts = [
        " ".join(
            generator.permutation(
                [
                    *generator.choice([*TOPICS.values()][team], 3),
                    *generator.choice(FILLERS, generator.integers(4, 9)),
                ]
            )
        )
        for team in teams
    ]
    teams = (teams + (generator.random(count) < noise)) % 3
    return pd.DataFrame({"message": texts, "team": np.array([*TOPICS])[teams]})


def save_tickets(frame=None, path="tickets.csv"):
    return [*save_table(path, tickets(400) if frame is None else frame), "dataset.target=team"]


def save_encoder(folder="encoder", seed=0):
    transformers, tokenizers = pytest.importorskip("transformers"), pytest.importorskip("tokenizers")
    words = ["[UNK]", *itertools.chain(*TOPICS.values()), *FILLERS]
    tokenizer = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({word: index for index, word in enumerate(words)}, "[UNK]")
    )
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.BertConfig(
        vocab_size=len(words), max_position_embeddings=34, pad_token_id=None, **sizes
    )
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        transformers.BertModel(config).save_pretrained(folder)
    tokenizer.save(str(Path(folder, "tokenizer.json")))
    return [f"dataset.encoder={folder}"]
