"""Reading torch tensors where they lie."""

from collections.abc import Sequence

import torch
from torch import Tensor

from mpigc.layout import Layout


def as_dense(tensors: Sequence[Tensor | None], layout: Layout) -> list[Tensor | None]:
    """Return dense, contiguous tensors of the layout's dtype. Only the others are copied."""
    dtype, strided = torch.float32 if layout.dtype.itemsize == 4 else torch.float64, torch.strided
    return [
        tensor
        if tensor is None
        or (tensor.dtype is dtype and tensor.layout is strided and tensor.is_contiguous())
        else tensor.detach().to_dense().to(dtype).contiguous()
        for tensor in tensors
    ]


def host_addresses(dense: Sequence[Tensor | None], layout: Layout) -> list[int]:
    """Return where each tensor begins, or 0 for None."""
    for tensor, size in zip(dense, layout.sizes, strict=True):
        if tensor is not None and (tensor.numel() != size or not tensor.is_cpu):
            raise ValueError(
                f"expected {size} entries on the CPU, got {tensor.numel()} on {tensor.device}"
            )
    return [0 if tensor is None else tensor.data_ptr() for tensor in dense]
