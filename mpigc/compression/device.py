"""The `Encoder` in torch operations, for gradients and residuals that stay on a GPU.

Selection is queued on the device without waiting for it. Then the selected values and their
positions cross to the host in one copy, and are packed there into the same bytes as the Numba
kernels would write.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from mpigc.compression.codec import Codec
from mpigc.compression.feedback import check_state, state_names
from mpigc.compression.maxpool import MaxPoolCodec
from mpigc.compression.positions import write_positions
from mpigc.compression.sparse import RandomCodec, SparseCodec
from mpigc.compression.tensors import as_dense
from mpigc.compression.topk import TopKCodec
from mpigc.compression.windows import Grid
from mpigc.errors import InputError

_LARGEST_BFLOAT16 = torch.finfo(torch.bfloat16).max


class DeviceEncoder:
    """An `Encoder` whose vectors and state are on `device`, and whose payloads are on the host."""

    def __init__(
        self,
        codec: Codec,
        feedback: str,
        streams: int,
        device: torch.device | str,
        *,
        momentum: float = 0.0,
        masking: bool = False,
        hold: bool = False,
        expendable: bool = False,  # saves nothing here, where the check runs beside the rest
    ) -> None:
        if not (codec.dense or isinstance(codec, SparseCodec)):
            raise InputError(
                "Your own compressor takes NumPy arrays, so it cannot run on a GPU. "
                "Use the CPU, or maxpool, randpool, topk or randk."
            )
        self.codec, self.feedback, self.momentum, self.hold = codec, feedback, momentum, hold
        self.masking = masking and bool(momentum) and feedback == "memory"
        self.state_names = state_names(feedback, momentum)
        self._shape = (streams, codec.layout.size)
        dtype = getattr(torch, codec.layout.dtype.name)
        self._zero = torch.zeros((), dtype=dtype, device=device)
        self._states = [
            {name: self._zero.new_zeros(codec.layout.size) for name in self.state_names}
            for _ in range(streams)
        ]
        self._held: dict[int, dict[str, Tensor]] = {}

    def encode(
        self,
        streams: np.ndarray,
        vectors: Tensor,
        keys: np.ndarray,
        out: np.ndarray,
        codec: Codec | None = None,
    ) -> bool:
        codec = codec or self.codec
        finite = [
            self._encode(int(stream), vector, int(key), payload, codec)
            for stream, vector, key, payload in zip(streams, vectors, keys, out, strict=True)
        ]
        return all(finite)

    def encode_tensors(
        self,
        stream: int,
        tensors: Sequence[Tensor | None],
        key: int,
        out: np.ndarray,
        codec: Codec | None = None,
    ) -> bool:
        # One launch to join them costs a device less than one launch for each tensor at each step.
        layout = self.codec.layout
        pieces = [
            self._zero.expand(size) if tensor is None else tensor.detach().view(size)
            for tensor, size in zip(as_dense(tensors, layout), layout.sizes, strict=True)
        ]
        return self._encode(stream, torch.cat(pieces), key, out, codec or self.codec)

    def commit(self, streams: np.ndarray) -> None:
        for stream in map(int, streams):
            self._states[stream] = self._held.pop(stream, self._states[stream])

    def state(self) -> dict[str, np.ndarray]:
        arrays = {name: np.empty(self._shape, self.codec.layout.dtype) for name in self.state_names}
        for stream, state in enumerate(self._states):
            for name, vector in state.items():
                arrays[name][stream] = vector.cpu().numpy()
        return arrays

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        check_state(state, self.state_names, self._shape)
        self._held.clear()
        for stream, own in enumerate(self._states):
            own.update({name: self._zero.new_tensor(state[name][stream]) for name in own})

    @torch.no_grad()
    def _encode(self, stream: int, vector: Tensor, key: int, out: np.ndarray, codec: Codec) -> bool:
        old, new, work = self._states[stream], {}, vector
        if self.momentum:
            work = new["velocity"] = _saturate(work + self.momentum * old["velocity"])
        if self.feedback == "memory":
            work = new["residual"] = _saturate(work + old["residual"])
        if self.feedback == "ef21":
            work = _saturate(work - old["estimate"])
        indices, positions = _select(codec, work, key)
        values = _rounded(work[indices]) if codec.half else work[indices].clone()
        if self.feedback == "memory":
            work[indices] -= values.to(work.dtype)
        if self.feedback == "ef21":
            new["estimate"] = old["estimate"].clone()
            new["estimate"][indices] += values.to(work.dtype)
        if self.masking and isinstance(codec, SparseCodec):
            new["velocity"][indices] *= float(codec.share)
        finite = _write_payload(codec, values, positions, vector.isfinite().all(), key, out)
        self._held[stream] = new if finite else old
        if not self.hold:
            self.commit(np.array([stream]))
        return finite


def _saturate(vector: Tensor) -> Tensor:
    limit = torch.finfo(vector.dtype).max
    return vector.clamp_(-limit, limit)


def _rounded(values: Tensor) -> Tensor:
    return values.clamp(-_LARGEST_BFLOAT16, _LARGEST_BFLOAT16).float().bfloat16()


def _select(codec: Codec, work: Tensor, key: int) -> tuple[Tensor | slice, Tensor]:
    """Return the indices to send, and what the host must know of them."""
    nothing = work.new_empty(0)
    if codec.dense or not codec.entries:
        return slice(None), nothing
    if isinstance(codec, RandomCodec):
        drawn = codec.draw(np.array([key], np.uint64))[0]
        return torch.from_numpy(drawn).to(work.device), nothing
    magnitudes = work.abs().nan_to_num_()
    if isinstance(codec, TopKCodec):
        quotas = codec.quotas.tolist()
        indices = torch.cat([start + _top(magnitudes[start:stop], k) for start, stop, k in quotas])
        return indices, indices.to(torch.int32 if len(work) < 2**31 else torch.int64)
    assert isinstance(codec, MaxPoolCodec)
    tensors = zip(codec.layout.split(magnitudes).values(), codec.layout.offsets, strict=False)
    pooled = [_pool(tensor, offset, codec.stride) for tensor, offset in tensors if tensor.numel()]
    indices, positions = map(torch.cat, zip(*pooled, strict=True))
    return indices, positions.to(torch.uint8 if codec.position_type.itemsize == 1 else torch.int16)


def _top(magnitudes: Tensor, count: int) -> Tensor:
    """Return the ascending indices of the largest entries, taking the first of those that tie."""
    least = magnitudes.topk(count, sorted=False).values.min()
    above, tied = magnitudes > least, magnitudes == least
    wins = above | tied & (tied.cumsum(0) <= count - above.sum())
    # `nonzero` would make the host wait to learn a count that it knows already.
    return torch.searchsorted(wins.cumsum(0), torch.arange(1, count + 1, device=wins.device))


def _pool(magnitudes: Tensor, offset: int, stride: int) -> tuple[Tensor, Tensor]:
    """Return the index of each window's first largest entry, and its position in the window."""
    rows, columns, height, width = Grid.of(tuple(magnitudes.shape), stride)
    matrix = magnitudes.reshape(1, rows, columns)
    window = min(height, rows), min(width, columns)
    _, indices = torch.nn.functional.max_pool2d(matrix, window, ceil_mode=True, return_indices=True)
    indices = indices.flatten()
    return offset + indices, indices // columns % height * width + indices % columns % width


def _write_payload(
    codec: Codec, values: Tensor, positions: Tensor, finite: Tensor, key: int, out: np.ndarray
) -> bool:
    """Pack a payload on the host. This is the only place where the host waits for the device."""
    parts = [part.reshape(-1).view(torch.uint8) for part in (values, positions, finite)]
    copied = torch.cat(parts).cpu().numpy()
    if not copied[-1]:
        codec.mark_nonfinite(out[None], np.array([0]))
        return False
    sent, places = np.split(copied[:-1], [values.nbytes])
    rest = out[codec.value_bytes :]
    out[: len(sent)], out[len(sent) :] = sent, 0
    if isinstance(codec, RandomCodec):
        rest.view(np.uint64)[0] = key
    elif isinstance(codec, TopKCodec):
        indices = places.view(f"i{positions.itemsize}").astype(np.int64)
        write_positions(rest.ctypes.data, codec.layout.size, indices)
    else:
        rest[: len(places)] = places
    return True
