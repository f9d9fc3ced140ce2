"""Keep a model's buffers, such as BatchNorm's statistics, the same on every rank."""

import numpy as np
import torch
from torch import Tensor, nn

from mpigc.torch import ranks


class SharedBuffers:
    """The floating-point buffers of the model's `state_dict`. Only those that change travel."""

    def __init__(self, model: nn.Module) -> None:
        saved = model.state_dict().keys()
        self._places = [
            (part, name)
            for path, part in model.named_modules()
            for name, buffer in part.named_buffers(recurse=False)
            if buffer.is_floating_point() and f"{path}.{name}".lstrip(".") in saved
        ]
        self._agreed = [buffer.clone() for buffer in self._buffers()]

    def average(self) -> None:
        """Replace each buffer with its mean, or with its last value if a mean is not finite."""
        if not self._places or ranks.size() == 1:
            return
        pairs = list(zip(self._buffers(), self._agreed, strict=True))
        changes = np.array([not buffer.equal(agreed) for buffer, agreed in pairs], np.int32)
        ranks.world().allreduce(changes)
        if not (changed := [pair for pair, count in zip(pairs, changes, strict=True) if count]):
            return
        total = torch.cat([buffer.flatten() for buffer, _ in changed]).to("cpu", torch.float64)
        ranks.world().allreduce(total.numpy())
        finite = bool(total.isfinite().all())
        means = (total / ranks.size()).split([buffer.numel() for buffer, _ in changed])
        for (buffer, agreed), mean in zip(changed, means, strict=True):
            if finite:
                agreed.copy_(mean.view(agreed.shape))
            buffer.copy_(agreed)

    def _buffers(self) -> list[Tensor]:
        return [getattr(part, name).detach() for part, name in self._places]
