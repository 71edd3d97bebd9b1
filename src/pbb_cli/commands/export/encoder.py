"""An export's encoder of texts. It becomes a graph of its own, and the exported network takes its embeddings."""

from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import torch
from torch import nn

from pbb_cli import standalone
from pbb_cli.commands.export import onnx_file
from pbb_cli.data.encoder import tokenizer_file
from pbb_cli.data.schema import DataSchema
from pbb_cli.embedding import on_rows
from pbb_cli.errors import RunError
from pbb_cli.methods.base import FixedNetwork
from pbb_cli.networks.text_encoder import TEXT_LAYER, TextEncoder
from pbb_cli.runtime.monitor import Progress
from pbb_cli.runtime.randomness import CPU
from pbb_cli.settings.schema import Config
from pbb_cli.standalone import ENCODER, TEXTS_AT_ONCE, TOKENIZER

_TEXTS_TO_COMPARE = 64


@dataclass(frozen=True)
class ExportedEncoder:
    source: str
    module: TextEncoder  # with the adapters that were drawn, if it has any
    files: dict[str, bytes]
    embed: standalone.Layer  # from raw rows to the network's inputs, by the graph


def with_encoder_apart(
    fixed: FixedNetwork, config: Config, schema: DataSchema, graph: bytes | None, progress: Progress
) -> tuple[FixedNetwork, ExportedEncoder]:
    """Return the network behind the encoder, and the encoder. With no `graph`, that is converted.

    The examples get the graph's own embeddings, so that the errors which are counted are those of the deployed files.
    """
    assert config.encoder and schema.encoder
    if config.has_adapters:
        module = cast(TextEncoder, fixed.module.get_submodule(f"{TEXT_LAYER}.net.encoder"))
        fixed = replace(fixed, module=cast(nn.Sequential, fixed.module)[1:])
    else:
        module = TextEncoder(config.encoder, schema.encoder)
    graph, rows = graph or onnx_file.convert_encoder(module), fixed.subject.examples.inputs.numpy()
    some = rows[np.random.default_rng().permutation(len(rows))[:_TEXTS_TO_COMPARE]]
    due = on_rows(module.on_arrays(CPU), schema)(some)
    try:
        embed = on_rows(standalone.open_encoder(graph), schema)
        agrees = np.allclose(
            embed(some), due, rtol=0, atol=1e-3 * np.abs(due[:, -schema.encoder.width :]).max()
        )
    except Exception:  # onnxruntime's errors share no base class
        agrees = False
    if not agrees:
        raise RunError(
            f"{ENCODER} does not give the embeddings of the run's encoder. Use `pbb predict` with the run."
        )
    parts = []
    with progress.task("encoding") as show:
        for start in range(0, len(rows), TEXTS_AT_ONCE):
            show(start / len(rows))
            parts.append(embed(rows[start : start + TEXTS_AT_ONCE]))
    examples = replace(fixed.subject.examples, inputs=torch.from_numpy(np.concatenate(parts)))
    subject = replace(fixed.subject, evaluation=replace(fixed.subject.evaluation, examples=examples))
    files = {ENCODER: graph, TOKENIZER: tokenizer_file(config.encoder, schema.encoder)}
    return replace(fixed, subject=subject), ExportedEncoder(config.encoder, module, files, embed)
