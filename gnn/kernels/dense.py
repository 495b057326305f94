"""The matrix product, by the quickest way that the processor and the operands allow."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from gnn import kernels, processor
from gnn.kernels import sparse

_SAMPLE = 16
_BAG_WIDTH, _BAG_DENSITY = 256, 0.05
_GRADIENT_DENSITY = 0.35
_LARGE = 1 << 25  # multiply-adds, below which no choice repays its cost


def has_bf16(device: torch.device) -> bool:
    """Whether the hardware itself multiplies bfloat16."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return "avx512_bf16" in processor.description()


def _has_wide_units() -> bool:
    """Whether it multiplies 512 bits at once."""
    return "avx512f" in processor.description() and not processor.is_zen4()


def _prefers_onednn() -> bool:
    """torch's usual library, MKL, leaves AMD's widest units unused."""
    return (
        "AuthenticAMD" in processor.description()
        and _has_wide_units()
        and torch.backends.mkldnn.is_available()
    )


def _onednn(x: Tensor, weight: Tensor) -> Tensor:
    """A 1 × 1 convolution is the way to it that copies nothing."""
    image = x.contiguous()[None, :, None].permute(0, 3, 1, 2)
    return functional.conv2d(image, weight.contiguous()[:, :, None, None]).permute(0, 2, 3, 1).flatten(0, 2)


def _density(x: Tensor) -> float:
    """Judged by a few rows. A wrong guess costs time, and changes a result only by rounding."""
    sample = x[:: len(x) // _SAMPLE + 1]
    return int(sample.count_nonzero()) / sample.numel()


def is_sparse(x: Tensor) -> bool:
    """Whether these are inputs such as a bag of words."""
    is_wide = x.shape[1] >= _BAG_WIDTH and len(x) > 0
    return kernels.on_host(x) and not x.requires_grad and is_wide and _density(x) <= _BAG_DENSITY


def _skips_zeros(gradient: Tensor) -> bool:
    return _density(gradient) <= _GRADIENT_DENSITY


def _times(x: Tensor, weight: Tensor) -> Tensor:
    return _onednn(x, weight) if _prefers_onednn() and x.is_contiguous() else functional.linear(x, weight)


def _weight_gradient(gradient: Tensor, x: Tensor, skips_zeros: bool) -> Tensor:
    if skips_zeros:
        return sparse.transposed_product(gradient, x)
    return (x.T @ gradient).T if x.shape[1] < gradient.shape[1] else gradient.T @ x  # the narrow side first


class _Bag(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(x)
        return sparse.product(x, weight.T)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor]:
        return None, sparse.transposed_product(ctx.saved_tensors[0], gradient).T


class _Large(torch.autograd.Function):
    """In float32 on the CPU. `onto` comes first, which autograd assumes of a view that is overwritten."""

    @staticmethod
    def forward(ctx: Any, onto: Tensor | None, x: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        if onto is None:
            return _times(x, weight).detach()  # a view could not be overwritten later
        ctx.mark_dirty(onto)
        return onto.add_(_times(x, weight)) if _prefers_onednn() else onto.addmm_(x, weight.T)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None, Tensor]:
        (x, weight), skips, passed = ctx.saved_tensors, _skips_zeros(gradient), None
        if ctx.needs_input_grad[1]:
            is_quicker = skips and not _has_wide_units()
            passed = sparse.product(gradient, weight) if is_quicker else _times(gradient, weight.T)
        return gradient if ctx.needs_input_grad[0] else None, passed, _weight_gradient(gradient, x, skips)


class _ByHead(torch.autograd.Function):
    """Each head's product is written straight into its columns.

    A batched product is slow with so few columns.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        out = x.new_empty(len(x), weight.shape[1] * weight.shape[2])
        for head, columns in enumerate(out.chunk(x.shape[1], dim=1)):
            torch.mm(x[:, head], weight[:, head], out=columns)
        return out

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        (x, weight), gradient = ctx.saved_tensors, gradient.contiguous()
        is_large = _is_large(x, weight)
        passed, parts, skips = torch.empty_like(x), [], is_large and _skips_zeros(gradient)
        for head, given in enumerate(gradient.chunk(x.shape[1], dim=1)):
            torch.mm(given, weight[:, head].T, out=passed[:, head])
            rows = x[:, head]
            parts.append(_weight_gradient(given, rows, skips).T if is_large else rows.T @ given)
        return passed, torch.stack(parts, dim=1)


def _is_large(x: Tensor, weight: Tensor) -> bool:
    return kernels.on_host(x) and x.dtype == torch.float32 and len(x) * weight.numel() >= _LARGE


def linear(x: Tensor, weight: Tensor, onto: Tensor | None = None) -> Tensor:
    """x Wᵀ, added in place onto `onto` if given."""
    dtype = kernels.working_type(x)
    if is_sparse(x):
        product = _Bag.apply(x, weight)
        return product.to(dtype) if onto is None else onto.add_(product)
    x, onto = x.to(dtype), None if onto is None else onto.to(dtype)
    if _is_large(x, weight):
        return _Large.apply(onto, x, weight)
    return functional.linear(x, weight) if onto is None else onto.addmm_(x, weight.T.to(dtype))


def linear_by_head(x: Tensor, weight: Tensor) -> Tensor:
    """[rows, heads, width] and [width, heads, head width] -> [rows, heads × head width]"""
    if x.shape[1] == 1:
        return linear(x.squeeze(1), weight.squeeze(1).T)
    return _ByHead.apply(x, weight.to(x.dtype))


class Linear(torch.nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        product = linear(input, self.weight) if input.ndim == 2 else functional.linear(input, self.weight)
        return product if self.bias is None else product.add_(self.bias)
