"""One step's traffic: compress the gradients where they lie, and give every rank all payloads."""

from collections.abc import Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mpigc.compression import Compressor, DenseCodec, Encoder, SparseCodec, codec_for
from mpigc.compression.device import DeviceEncoder
from mpigc.errors import InputError
from mpigc.layout import Layout
from mpigc.torch import ranks

# By kind ("residual", "velocity"), then by the parameter's number in the optimizer.
Feedback = dict[str, dict[int, Tensor]]


def is_host(device: torch.device) -> bool:
    return device.type == "cpu"


class Exchange:
    """The exchange of a fixed set of parameters, given by their numbers in the optimizer.

    After `run`, `payloads` has a row for each rank or, if `codec` is dense, one row: their mean.
    """

    def __init__(
        self,
        parameters: Mapping[int, Tensor],
        compressor: Compressor | None,
        feedback: str,
        momentum: float,
    ) -> None:
        self.numbers, self.parameters = list(parameters), list(parameters.values())
        devices = {parameter.device for parameter in self.parameters}
        if len(devices) != 1 or any(parameter.is_complex() for parameter in self.parameters):
            raise InputError(
                "DistributedOptimizer needs real parameters that require a gradient, all on one "
                f"device. These are on: {', '.join(sorted(map(str, devices))) or 'none'}."
            )
        self.device = devices.pop()
        self.on_host = is_host(self.device)
        wide = any(parameter.dtype == torch.float64 for parameter in self.parameters)
        self.dtype = torch.float64 if wide else torch.float32
        shapes = {str(number): tuple(tensor.shape) for number, tensor in parameters.items()}
        self.layout = Layout(shapes, np.float64 if wide else np.float32)
        self.codec = self._compressed = codec_for(compressor, self.layout)
        self._dense = DenseCodec(self.layout)
        self.payloads = np.empty((0, 0), np.uint8)
        self.used = [True] * len(self.numbers)  # some rank had a gradient
        make_encoder: Any = Encoder if self.on_host else partial(DeviceEncoder, device=self.device)
        self._encoder = make_encoder(self.codec, feedback, 1, momentum=momentum, masking=True)

    def run(self, key: int, compress: bool) -> bool:
        """Exchange the parameters' gradients. Return whether every rank's was finite."""
        world, gradients = ranks.world(), [parameter.grad for parameter in self.parameters]
        earlier, self.codec = self.codec, self._compressed if compress else self._dense
        rows, own = (1, 0) if self.codec.dense else (world.size, world.rank)
        if self.codec is not earlier or not len(self.payloads):
            self.payloads = np.empty((rows, self.codec.nbytes), np.uint8)
        if self.codec.dense:
            gradients = self._apart_from_payload(gradients)
        own_finite = self._encoder.encode_tensors(0, gradients, key, self.payloads[own], self.codec)
        self.used = [gradient is not None for gradient in gradients]
        gathered = None if self.codec.dense else self.payloads
        if ranks.meet(ranks.Meeting.STEP, not all(self.used), gathered):
            users = np.array(self.used, np.int32)
            world.allreduce(users)
            self.used = (users > 0).tolist()
        if self.codec.dense:
            world.average(self._dense_mean())
            return bool(np.isfinite(self._dense_mean()[0]))
        finite = bool(self.codec.finite(self.payloads).all())
        if own_finite and not finite:
            self._take_back(own)
        return finite

    def mean_gradients(self) -> list[Tensor | None]:
        """Return each parameter's mean gradient, or None if no rank had anything for it."""
        if self.codec.dense:
            flat = torch.from_numpy(self._dense_mean()).to(self.device)
        else:
            flat = self._decoded_mean()
        pairs = zip(self.layout.split(flat).values(), self.used, strict=True)
        return [mean if used or mean.any() else None for mean, used in pairs]

    def feedback(self) -> Feedback:
        """Return a copy, on the host, of what this rank has yet to send."""
        return {
            kind: {number: torch.tensor(part[0]) for number, part in self._parts(rows).items()}
            for kind, rows in self._encoder.state().items()
        }

    def restore(self, feedback: Feedback) -> None:
        """Parameters that `feedback` does not have start from zero."""
        state = self._encoder.state()
        for kind, rows in state.items():
            for number, part in self._parts(rows).items():
                saved = feedback.get(kind, {}).get(number)
                if saved is not None and saved.shape != part.shape[1:]:
                    raise InputError(
                        f"The saved {kind} of parameter {number} has the shape {tuple(saved.shape)}"
                        f", not {part.shape[1:]}. Load it with the model that it was saved with."
                    )
                part[0] = 0 if saved is None else saved.numpy(force=True)
        self._encoder.restore(state)

    def _decoded_mean(self) -> Tensor:
        weight, count = 1 / ranks.size(), len(self.payloads)
        if isinstance(self.codec, SparseCodec) and not self.on_host:
            self._mean.zero_()
            for payload in self.payloads:  # one at a time, so that all ranks add in one order
                entries = (torch.from_numpy(a).to(self.device) for a in self.codec.unpack(payload))
                self._mean.index_add_(0, *entries, alpha=weight)
        else:
            mean = self._mean.cpu().zero_()
            self.codec.add(mean.numpy(), self.payloads, np.arange(count), np.full(count, weight))
            self._mean.copy_(mean)
        return self._mean

    @cached_property
    def _mean(self) -> Tensor:
        return torch.empty(self.layout.size, dtype=self.dtype, device=self.device)

    def _parts(self, rows: np.ndarray) -> dict[int, np.ndarray]:
        return dict(zip(self.numbers, self.layout.split(rows).values(), strict=True))

    def _apart_from_payload(self, gradients: list[Tensor | None]) -> list[Tensor | None]:
        """A dense mean is lent out as `.grad`, and a loop may add its next gradient to it."""
        payload = self.payloads.ctypes.data
        return [
            gradient.clone()
            if gradient is not None
            and gradient.layout is torch.strided
            and gradient.untyped_storage().data_ptr() == payload
            else gradient
            for gradient in gradients
        ]

    def _dense_mean(self) -> np.ndarray:
        return self.payloads[0, : self.layout.nbytes].view(self.layout.dtype)

    def _take_back(self, own: int) -> None:
        """The step will be skipped: return what this rank sent to its residual."""
        state = self._encoder.state()
        if "residual" in state:
            self.codec.add(state["residual"][0], self.payloads, np.array([own]), np.ones(1))
            self._encoder.restore(state)
