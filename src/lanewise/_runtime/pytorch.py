"""Keeping PyTorch's autograd and tracers from missing a launch. PyTorch is never imported here."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from lanewise._core.errors import LaunchError

# A call that runs no Python code, and so is quick, with the very object that it usually gives.
Sign = tuple[Callable[[], object], object]


def absence_of(module: str) -> Sign:
    return partial(sys.modules.get, module), None


def is_tensor(x: object) -> bool:
    return isinstance(x, getattr(sys.modules.get("torch"), "Tensor", ()))


def has_memory(tensor: Any) -> bool:
    """Whether its storage exists, and reaches as far as its last element.

    A tensor with no storage reports its offset as its address, so that alone says nothing.
    """
    if not tensor.numel():
        return True
    try:
        address, room = tensor.data_ptr(), tensor.untyped_storage().nbytes()
    except RuntimeError:
        return False
    first = last = tensor.storage_offset()
    if tensor.is_contiguous():
        last += tensor.numel() - 1
    else:
        last += sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True))
    return bool(address > first * tensor.itemsize and (last + 1) * tensor.itemsize <= room)


def needs_gradient(tensor: Any) -> bool:
    """Whether autograd would now follow an operation on it, backward or forward."""
    torch = sys.modules["torch"]
    if tensor.requires_grad and torch.is_grad_enabled():
        return True
    forward = torch.autograd.forward_ad
    return forward._current_level >= 0 and forward.unpack_dual(tensor).tangent is not None


def version_raiser() -> Callable[[list[Any]], None]:
    """The function that marks tensors as written, so that a backward pass that saved one fails."""
    raiser: Callable[[list[Any]], None] = sys.modules["torch"]._C._increment_version
    try:
        raiser([])
    except TypeError:  # an older PyTorch takes one tensor, and not a list
        return partial(_raise_each, raiser)
    return raiser


def _raise_each(raiser: Callable[[Any], None], tensors: list[Any]) -> None:
    for tensor in tensors:
        if not tensor.is_inference():  # such a tensor has no version
            raiser(tensor)


def signs_of_calm() -> list[Sign]:
    """While these hold, nothing is tracing, and only `requires_grad` can ask for a gradient."""
    torch = sys.modules.get("torch")
    if torch is None:
        return [absence_of("torch")]
    return [
        (torch._C._is_tracing, False),
        (torch._C._len_torch_dispatch_stack, 0),
        (torch._C._len_torch_function_stack, 0),
        (partial(vars(torch.autograd.forward_ad).get, "_current_level"), -1),
    ]


def is_tracing() -> bool:
    """Whether PyTorch is recording this thread's operations, or only pretending to run them."""
    core = getattr(sys.modules.get("torch"), "_C", None)
    if core is None:
        return False
    if core._is_tracing():
        return True
    if not core._len_torch_dispatch_stack() and not core._len_torch_function_stack():
        return False
    keys = core._TorchDispatchModeKey
    if any(core._get_dispatch_mode(key) for key in (keys.PROXY, keys.FAKE, keys.FUNCTIONAL)):
        return True
    return bool(core._dispatch_tls_is_dispatch_key_included(core.DispatchKey.PreDispatch)) and (
        not core._dispatch_tls_is_dispatch_key_excluded(core.DispatchKey.PreDispatch)
    )


def refuse_tracing(name: str) -> None:
    if is_tracing():
        raise LaunchError(
            f"PyTorch is tracing, and would leave `{name}` out of the trace; "
            "call it from a `torch.library.custom_op`, which is recorded"
        )


def has_started(back_end: str) -> bool:
    """Whether PyTorch is using this kind of GPU: "cuda" or "hip"."""
    torch = sys.modules.get("torch")
    if not (torch and torch.cuda.is_initialized()):
        return False
    return back_end == ("hip" if torch.version.hip else "cuda")


def is_capturing_itself(ordinal: int, stream: int) -> bool:
    """Whether the capture on `stream` is PyTorch's, which sets memory aside for its graph.

    Another library's stream goes by its own handle in PyTorch, where PyTorch's have small ids.
    """
    current = sys.modules["torch"].cuda.current_stream(ordinal)
    return bool(current.cuda_stream == stream != current.stream_id)
