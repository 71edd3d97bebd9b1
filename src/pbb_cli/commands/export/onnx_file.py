"""A network as an ONNX graph. It needs the `onnx` extra."""

import importlib.metadata
import importlib.util
import logging
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pbb_cli.errors import InputError, RunError
from pbb_cli.networks.supplied.probing import probe_inputs

INPUT, OUTPUT = "inputs", "logits"
_LARGEST_GRAPH = 2_000_000_000
_ROWS_AT_ONCE = 2048  # a kernel machine or a forest takes thousands of numbers for each


def has_extra() -> bool:
    return all(importlib.util.find_spec(name) for name in ("onnx", "onnxscript", "onnxruntime"))


def versions() -> dict[str, str]:
    """Return the versions of the libraries that decide which graph a network becomes."""
    names = ("onnx", "onnxscript", "onnx_ir")
    return {"torch": str(torch.__version__)} | {name: importlib.metadata.version(name) for name in names}


def require_extra(subject: str) -> None:
    if not has_extra():
        raise InputError(f"{subject} needs an extra. In the pbb checkout, run `pip install '.[onnx]'`.")


def convert(module: nn.Module, input_shape: tuple[int, ...]) -> bytes:
    """Return a graph that maps a batch of raw float32 inputs, of any size, to logits."""
    example = probe_inputs(module, 2, input_shape)
    return _graph(
        module, example, (INPUT, OUTPUT), {0: torch.export.Dim("batch")}, "Export it without --onnx."
    )


def convert_encoder(encoder: nn.Module) -> bytes:
    """Return a graph that maps a batch of tokens, of any size and length, to embeddings."""
    remedy = "Use `pbb predict` with the run, or train with another encoder."
    if sum(tensor.nbytes for tensor in encoder.state_dict().values()) > _LARGEST_GRAPH:
        raise InputError(f"An ONNX file holds at most 2 GB, and this encoder is larger. {remedy}")
    example, free = torch.tensor([[1, 1, 1], [1, 1, 0]]), torch.export.Dim.DYNAMIC
    return _graph(encoder, example, ("tokens", "embeddings"), {0: free, 1: free}, remedy)


def _graph(
    module: nn.Module, example: Tensor, names: tuple[str, str], axes: dict[int, Any], remedy: str
) -> bytes:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            program = torch.onnx.export(
                module,
                (example,),
                input_names=names[:1],
                output_names=names[1:],
                dynamic_shapes=(axes,),
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = _first_line(error.__cause__ or error)
        raise RunError(f"ONNX cannot express this network ({cause}). {remedy}") from None
    assert program is not None
    graph = program.model_proto
    if not graph.graph.input[0].type.tensor_type.shape.dim[0].dim_param:
        raise RunError("The network fixes its batch size. In its forward, write x.shape[0] for len(x).")
    for node in graph.graph.node:  # the exporter notes stack traces, with the paths of this machine
        del node.metadata_props[:]
    return graph.SerializeToString()


def _first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0][:200]


def are_alike(first: bytes, second: bytes) -> bool:
    """Return whether two graphs have the same operations and constants, to within another processor's rounding."""
    import onnx

    models: list[Any] = [onnx.load_from_string(graph) for graph in (first, second)]
    one, other = (
        {each.name: onnx.numpy_helper.to_array(each) for each in m.graph.initializer} for m in models
    )
    for model in models:
        del model.graph.initializer[:]
        for part in (model, model.graph, *model.graph.input, *model.graph.output, *model.graph.value_info):
            del part.metadata_props[:]
    return (
        models[0] == models[1]
        and one.keys() == other.keys()
        and all(
            (one[name].shape, one[name].dtype) == (other[name].shape, other[name].dtype)
            and np.allclose(one[name], other[name], rtol=1e-6, atol=1e-9, equal_nan=True)
            for name in one
        )
    )


def runner(graph: bytes) -> Callable[[Tensor], Tensor]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    try:
        session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # its errors share no base class
        raise RunError(
            f"onnxruntime cannot run this network ({_first_line(error)}). Export it without --onnx."
        ) from None

    def run(inputs: Tensor) -> Tensor:
        try:
            batches = (
                session.run([OUTPUT], {INPUT: rows.numpy()})[0] for rows in inputs.split(_ROWS_AT_ONCE)
            )
            return torch.from_numpy(np.concatenate(list(batches)))
        except Exception as error:
            raise RunError(f"onnxruntime cannot run model.onnx ({_first_line(error)}).") from None

    return run
