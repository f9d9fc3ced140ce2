"""The compressors as a notebook uses them, one array at a time, and as a job names them."""

import secrets
from abc import ABC, abstractmethod
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, TypeGuard

import numpy as np
from numpy.typing import ArrayLike

from mpigc import plugins
from mpigc.compression.codec import FLOATS, Codec, DenseCodec
from mpigc.compression.custom import Compressor, CustomCodec
from mpigc.compression.maxpool import MaxPoolCodec
from mpigc.compression.sampling import RandKCodec, RandPoolCodec
from mpigc.compression.topk import TopKCodec
from mpigc.errors import InputError
from mpigc.job.compression import LARGEST_STRIDE, CompressionTable
from mpigc.layout import Layout
from mpigc.randomness import derive_key


@dataclass(slots=True)
class Payload:
    """One compressed array. `buffer` is all that a sender would transmit."""

    codec: Codec
    buffer: np.ndarray

    def __repr__(self) -> str:
        return f"<Payload of {self.nbytes:,} bytes for shape {self.codec.layout.shapes['array']}>"

    @property
    def nbytes(self) -> int:
        return self.buffer.nbytes

    @property
    def finite(self) -> bool:
        """False if the array held an infinity or a NaN. Then every value sent is NaN."""
        return bool(self.codec.finite(self.buffer))

    def to_dense(self) -> np.ndarray:
        layout = self.codec.layout
        dense = np.zeros(layout.size, layout.dtype)
        self.codec.add(dense, self.buffer[None], np.zeros(1, np.int64), np.ones(1))
        return dense.reshape(layout.shapes["array"])


class _Keys:
    """A new key for each call."""

    def __init__(self, seed: int | None) -> None:
        self._key = secrets.randbits(64) if seed is None else derive_key(seed, "compress")

    def draw(self) -> int:
        self._key = (self._key + 1) % 2**64
        return self._key


def _as_floats(array: ArrayLike) -> np.ndarray:
    array = np.asarray(array, order="C")
    if array.dtype in FLOATS:
        return array
    if array.dtype.kind not in "biuf":
        raise InputError(f"Cannot compress an array of {array.dtype}: it must hold real numbers.")
    return array.astype(np.float32 if array.dtype.kind == "f" and array.itemsize <= 4 else float)


class Sparsifier(ABC):
    """A built-in `Compressor`. It also has a codec that takes all of a model's tensors at once."""

    def __init__(self, precision: int | None, seed: int | None) -> None:
        if precision not in (None, 16):
            raise InputError(f"precision is {precision!r}: use 16, or None for the array's own.")
        self.precision, self.seed = precision, seed
        self.keys = _Keys(seed)
        self._codecs: dict[tuple[tuple[int, ...], np.dtype], Codec] = {}

    @abstractmethod
    def codec(self, layout: Layout) -> Codec: ...

    def compress(self, array: ArrayLike) -> Payload:
        """Compress an array of any shape. The random operators draw anew at each call."""
        array = _as_floats(array)
        codec = self._codec_of(array.shape, array.dtype)
        return Payload(codec, codec.compress(array.ravel(), self.keys.draw(), None))

    def nbytes(self, shape: tuple[int, ...], dtype: np.dtype) -> int:
        return self._codec_of(shape, dtype).nbytes

    def encode(self, tensor: np.ndarray, key: int) -> bytes:
        tensor = _as_floats(tensor)
        return (
            self._codec_of(tensor.shape, tensor.dtype).compress(tensor.ravel(), key, None).tobytes()
        )

    def decode(self, encoded: bytes, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        return Payload(self._codec_of(shape, dtype), np.frombuffer(encoded, np.uint8)).to_dense()

    def _describe(self, *arguments: object) -> str:
        arguments += ("precision=16",) * (self.precision == 16)
        return f"{type(self).__name__}({', '.join(map(str, arguments))})"

    def _codec_of(self, shape: tuple[int, ...], dtype: np.dtype) -> Codec:
        if (shape, dtype) not in self._codecs:
            self._codecs[shape, dtype] = self.codec(Layout({"array": shape}, dtype))
        return self._codecs[shape, dtype]


class _ByStride(Sparsifier):
    def __init__(self, stride: int, *, precision: int | None = None, seed: int | None = None):
        if not isinstance(stride, Integral) or not 1 <= stride <= LARGEST_STRIDE:
            raise InputError(f"stride is {stride!r}: use an integer from 1 to {LARGEST_STRIDE}.")
        super().__init__(precision, seed)
        self.stride: int = int(stride)

    def __repr__(self) -> str:
        return self._describe(self.stride)


class _ByRatio(Sparsifier):
    def __init__(
        self,
        ratio: float,
        *,
        scope: str = "tensor",
        precision: int | None = None,
        seed: int | None = None,
    ):
        if not isinstance(ratio, Real) or not 0 < ratio <= 1:
            raise InputError(f"ratio is {ratio!r}: use the share to keep, above 0 and up to 1.")
        if scope not in ("tensor", "model"):
            raise InputError(f"scope is {scope!r}: use 'tensor' or 'model'.")
        super().__init__(precision, seed)
        self.ratio: float = float(ratio)
        self.scope: str = scope

    def __repr__(self) -> str:
        return self._describe(self.ratio, *["scope='model'"] * (self.scope == "model"))


class MaxPool(_ByStride):
    """Keep the entry of largest magnitude in each `stride` × `stride` window."""

    def codec(self, layout: Layout) -> Codec:
        return MaxPoolCodec(layout, self.stride, self.precision == 16)


class RandPool(_ByStride):
    """Keep a random entry of each `stride` × `stride` window."""

    def codec(self, layout: Layout) -> Codec:
        return RandPoolCodec(layout, self.stride, self.precision == 16)


class TopK(_ByRatio):
    """Keep the ⌈`ratio` · size⌉ entries of largest magnitude."""

    def codec(self, layout: Layout) -> Codec:
        return TopKCodec(layout, self.ratio, self.scope, self.precision == 16)


class RandK(_ByRatio):
    """Keep ⌈`ratio` · size⌉ entries, drawn without replacement."""

    def codec(self, layout: Layout) -> Codec:
        return RandKCodec(layout, self.ratio, self.scope, self.precision == 16)


class ErrorFeedback:
    """Add what earlier calls left unsent: `array + old residual == sent + new residual`."""

    _codec: Codec

    def __init__(self, compressor: Compressor) -> None:
        self.compressor = compressor
        self.residual: Any = None  # an array from the first call on, which later calls update
        self._bound: Any = None
        self._keys = compressor.keys if isinstance(compressor, Sparsifier) else _Keys(None)

    def compress(self, array: ArrayLike) -> Payload:
        if not self._is_bound(array):
            array = _as_floats(array)
            if not self._is_bound(array):
                self._bind(array)
        codec = self._codec
        key = self._keys.draw() if codec.keyed else 0
        return Payload(codec, codec.compress(array.ravel(), key, self.residual.ravel()))

    def _is_bound(self, array: Any) -> TypeGuard[np.ndarray]:
        bound = self._bound
        return (
            type(array) is np.ndarray
            and bound is not None
            and bound is self.residual
            and array.dtype == bound.dtype
            and array.shape == bound.shape
        )

    def _bind(self, array: np.ndarray) -> None:
        """Start a residual, or take a copy of the one that the user has set."""
        residual = np.zeros_like(array) if self.residual is None else self.residual
        if np.shape(residual) != array.shape:
            raise InputError(
                f"The residual has shape {np.shape(residual)}, and this array {array.shape}. "
                "Use one ErrorFeedback for each tensor, and assign None to reset its residual."
            )
        self._codec = codec_for(self.compressor, Layout({"array": array.shape}, array.dtype))
        self._bound = self.residual = np.array(residual, array.dtype, order="C")


def codec_for(compressor: Compressor | None, layout: Layout, scope: str = "tensor") -> Codec:
    """Bind any compressor, or None for no compression, to a model's tensors."""
    if compressor is None:
        return DenseCodec(layout)
    if isinstance(compressor, str | type):
        raise InputError(f"compressor is {compressor!r}: pass an object, such as MaxPool(10).")
    if isinstance(compressor, Sparsifier):
        return compressor.codec(layout)
    return CustomCodec(layout, compressor, scope)


def build_codec(table: CompressionTable, layout: Layout) -> Codec:
    """Return the codec that a job's `[compression]` table describes."""
    compressor: Compressor | None
    if table.kind == "none":
        compressor = None
    elif pool := {"maxpool": MaxPool, "randpool": RandPool}.get(table.kind):
        compressor = pool(table.stride, precision=table.precision)
    elif share := {"topk": TopK, "randk": RandK}.get(table.kind):
        compressor = share(table.ratio, scope=table.scope, precision=table.precision)
    else:
        compressor = plugins.call(table.kind, **table.options)
    return codec_for(compressor, layout, table.scope)
