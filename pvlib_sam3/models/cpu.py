"""Faster ways to do the same arithmetic on a CPU. Nothing here touches a GPU."""

import ctypes
import platform
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
_MANY_ROWS = 512
_LONG_SEQUENCE = 2048
_FEW_SCORES = 2**24
_QUERIES_PER_CHUNK = 648  # their scores against 5,184 keys stay in the processor's cache


def keep_freed_memory() -> None:
    """Stop glibc from unmapping each large tensor, whose pages the next step would fault in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, -1)  # never


class CpuKernels(TorchFunctionMode):
    """Inside this context, stock layers run their large CPU operations through the functions below."""

    def __torch_function__(
        self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is F.linear and args[0].is_cpu and args[0].shape[:-1].numel() >= _MANY_ROWS:
            return _linear(*args, **kwargs)
        if func is F.scaled_dot_product_attention and _is_plain_bf16(*args, **kwargs):
            query, key, value = args
            if min(query.shape[-2], key.shape[-2]) >= _LONG_SEQUENCE:
                return ChunkedAttention.apply(*args, kwargs["scale"])
            # The fused kernel wins only in a forward pass whose scores would not fit the cache.
            if query.requires_grad or query.shape[:-1].numel() * key.shape[-2] <= _FEW_SCORES:
                return (query * kwargs["scale"] @ key.mT).softmax(-1) @ value
        return func(*args, **kwargs)


def _linear(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """A linear layer as a 1x1 convolution, which torch hands to oneDNN in every precision."""
    image = rows.reshape(1, 1, -1, rows.shape[-1]).permute(0, 3, 1, 2)
    # Dilation leaves a 1x1 kernel as it is. Without it, fp32 on one thread takes a kernel half as fast.
    mixed = F.conv2d(image, weight[:, :, None, None], bias, dilation=2)
    return mixed.permute(0, 2, 3, 1).reshape(*rows.shape[:-1], -1)


def _is_plain_bf16(query: Tensor, key: Tensor, value: Tensor, **options: Any) -> bool:
    plain = options.get("attn_mask") is None and not options.get("dropout_p") and not options.get("is_causal")
    return query.is_cpu and query.dtype == torch.bfloat16 and plain and bool(options.get("scale"))


class ChunkedAttention(torch.autograd.Function):
    """Attention over (B, heads, tokens, D) as plain matrix products, a head and some queries at a time.

    With SAM3's 32 channels a head, this takes half the time of torch's fused bf16 kernel.
    """

    @staticmethod
    def forward(ctx: Any, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        ctx.scale, ctx.shape = scale, query.shape[:2]
        # Centring the keys leaves the softmax unchanged and keeps the scores small, where bf16 is precise.
        key = ((key - key.mean(-2, keepdim=True)).float() * scale).to(key.dtype)
        query, key, value = (each.flatten(0, 1).contiguous() for each in (query, key, value))
        ctx.save_for_backward(query, key, value)
        output = torch.empty_like(query)
        for head, rows in _chunks(query):
            torch.mm((query[head, rows] @ key[head].T).softmax(-1), value[head], out=output[head, rows])
        return output.unflatten(0, ctx.shape)

    @staticmethod
    def backward(ctx: Any, d_output: Tensor) -> tuple[Tensor | None, ...]:
        query, key, value = ctx.saved_tensors
        d_output = d_output.flatten(0, 1).contiguous()
        d_query = torch.empty_like(query)
        d_key, d_value = (torch.zeros(each.mT.shape) for each in (key, value))
        for head, rows in _chunks(query):
            shares = (query[head, rows] @ key[head].T).softmax(-1)
            d_shares = d_output[head, rows] @ value[head].T
            d_scores = torch.ops.aten._softmax_backward_data(d_shares, shares, -1, shares.dtype)
            torch.mm(d_scores, key[head], out=d_query[head, rows])
            d_key[head] += query[head, rows].T @ d_scores
            d_value[head] += d_output[head, rows].T @ shares
        gradients = (d_query, (d_key * ctx.scale).mT, d_value.mT)
        return *(each.to(query.dtype).unflatten(0, ctx.shape) for each in gradients), None


def _chunks(query: Tensor) -> Iterator[tuple[int, slice]]:
    heads, tokens, _ = query.shape
    for head in range(heads):
        for start in range(0, tokens, _QUERIES_PER_CHUNK):
            yield head, slice(start, start + _QUERIES_PER_CHUNK)
