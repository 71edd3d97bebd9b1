"""A pretended CUDA card. Its tensors really lie on the CPU, with a tag on their storage, which their views share.

It refuses what a real card refuses: an operation on tensors from both devices, NumPy's reading a tensor on the card,
and any traffic with the host while a step is recorded as a graph. torch's fake tensors have no values to certify.
"""

from contextlib import contextmanager, nullcontext
from functools import partial

import torch
from torch import Tensor
from torch._C import _functorch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from pbb_cli.networks.training import loop

CARD, CPU = torch.device("cuda", 0), torch.device("cpu")
_TAKE_BOTH = {"copy_", "_has_compatible_shallow_copy_type", "__set__", "view_as", "expand_as"}
_WAIT = {"item", "tolist", "nonzero", "unique", "equal", "__bool__", "__int__", "__float__", "__index__"}


def _storage(tensor):
    while _functorch.is_functorch_wrapped_tensor(tensor):
        tensor = _functorch.get_unwrapped(tensor)
    with torch._C.DisableTorchFunction():
        return tensor.untyped_storage()


def is_on_card(tensor):
    return hasattr(_storage(tensor), "on_card")


def _tensors(values):
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, Tensor)]


def _tagged(values):
    for tensor in _tensors(values):
        _storage(tensor).on_card = True
    return values


class Card(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.is_recording = False
        self.most_bytes_sent = 0

    def __torch_function__(self, function, types, arguments=(), options=None):
        name, options = getattr(function, "__name__", ""), dict(options or {})
        if name == "__get__":
            return self._attribute(function, arguments[0])
        if name in ("to", "cpu", "cuda"):
            return self._moved(name, arguments, options)
        if name == "as_tensor" and isinstance(arguments[0], Tensor):
            return self._moved("to", arguments, options)
        if name == "register_hook" and is_on_card(arguments[0]):
            return function(arguments[0], partial(self._hooked, arguments[1]))
        tensors = _tensors((arguments, options))
        uses_card = any(map(is_on_card, tensors))
        if name != "_parse_to" and options.get("device") is not None:
            uses_card, options["device"] = torch.device(options["device"]).type == "cuda", CPU
            if uses_card and name in ("tensor", "as_tensor"):
                self._refuse_in_a_graph(name)
                return self._sent(function(*arguments, **options))
        elif uses_card:
            self._check(name, tensors)
        if (generator := options.get("generator")) and isinstance(generator, _Generator) != uses_card:
            raise RuntimeError(f"{name} has a generator of another device")
        result = function(*arguments, **options)
        return _tagged(result) if uses_card and name not in _TAKE_BOTH else result

    def _attribute(self, getter, tensor):
        name, value = getter.__self__.__name__ if hasattr(getter.__self__, "__name__") else "", getter(tensor)
        if not is_on_card(tensor):
            return value
        return {"device": CARD, "is_cuda": True, "is_cpu": False}.get(name, _tagged(value))

    def _hooked(self, hook, gradient):
        """A backward pass is one operation to the mode, so its hooks must enter the mode again."""
        with self:
            return hook(_tagged(gradient))

    def _moved(self, name, arguments, options):
        tensor, *target = arguments
        copy = options.pop("copy", False)
        device, dtype, *_ = torch._C._nn._parse_to(*(target if name == "to" else [name]), **options)
        if target and isinstance(target[0], Tensor):
            device = CARD if is_on_card(target[0]) else CPU
        to_card = is_on_card(tensor) if device is None else device.type == "cuda"
        moved = tensor.to(dtype or tensor.dtype, copy=copy, memory_format=options.get("memory_format"))
        if to_card == is_on_card(tensor):
            return _tagged(moved) if to_card else moved
        self._refuse_in_a_graph("a copy between devices")
        return self._sent(moved) if to_card else moved.clone()

    def _sent(self, tensor):
        self.most_bytes_sent = max(self.most_bytes_sent, tensor.nbytes)
        return _tagged(tensor.clone())

    def _check(self, name, tensors):
        if name in ("numpy", "__array__"):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        if name in _WAIT:
            self._refuse_in_a_graph(name)
        if any(not is_on_card(tensor) and tensor.dim() for tensor in tensors) or (
            name.endswith("_") and not name.endswith("__") and not is_on_card(tensors[0])
        ):
            has_host_indices = name in ("__getitem__", "__setitem__") and is_on_card(tensors[0])
            if not (name in _TAKE_BOTH or has_host_indices):
                raise RuntimeError(f"Expected all tensors to be on the same device, in {name}")
            self._refuse_in_a_graph(name)

    def _refuse_in_a_graph(self, name):
        if self.is_recording:
            raise RuntimeError(f"{name} is not permitted when stream is capturing")


class _Generator(torch.Generator):
    def __new__(cls, device):
        return super().__new__(cls)

    def __init__(self, device):
        super().__init__()


@contextmanager
def pretending(monkeypatch):
    card = Card()

    @contextmanager
    def recording():
        card.is_recording = True
        try:
            yield
        finally:
            card.is_recording = False

    class Graph:
        """It cannot replay, so each step after the first runs as if it were being recorded."""

        def __init__(self, *_):
            self.forget()

        def forget(self):
            self.is_warm = False

        def run(self, step, rows):
            with recording() if self.is_warm else nullcontext():
                self.is_warm = True
                return step(rows)

    def by_device(lists, real=torch.optim.Optimizer._group_tensors_by_device_and_dtype, **options):
        """torch's optimisers ask for the devices in C++."""
        device = CARD if is_on_card(lists[0][0]) else CPU
        return {(device, dtype): group for (_, dtype), group in real(lists, **options).items()}

    answers = {
        "is_available": True,
        "device_count": 1,
        "current_device": 0,
        "get_device_capability": (7, 5),
        "get_device_name": "pretended card",
        "get_arch_list": ["sm_75"],
        "mem_get_info": (8 << 30, 8 << 30),
        "get_rng_state": torch.zeros(1, dtype=torch.uint8),
        "device": nullcontext(),
        "is_current_stream_capturing": False,
        "is_bf16_supported": True,
        **dict.fromkeys(["set_device", "set_rng_state", "manual_seed", "_lazy_init"]),
    }
    for name, answer in answers.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)
    monkeypatch.setattr(torch.optim.Optimizer, "_group_tensors_by_device_and_dtype", by_device)
    monkeypatch.setattr(torch, "Generator", _Generator)
    monkeypatch.setattr(loop, "GraphedStep", Graph)
    with card:
        yield card
