"""The torch path against the Numba kernels, on the CPU and on a GPU if there is one."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from mpigc import InputError
from mpigc.compression import DenseCodec, Encoder
from mpigc.compression.custom import CustomCodec

torch = pytest.importorskip("torch")
from mpigc.compression.device import DeviceEncoder  # noqa: E402

STREAMS, KEYS = np.arange(2), np.array([3, 2**64 - 5], np.uint64)


@pytest.fixture(params=["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"])
def device(request, codec):
    if isinstance(codec, CustomCodec):
        with pytest.raises(InputError, match="cannot run on a GPU"):
            DeviceEncoder(codec, "none", 1, request.param)
        pytest.skip("a user's compressor runs on the host")
    return request.param


@pytest.mark.parametrize("feedback", ["none", "memory", "ef21"])
@pytest.mark.parametrize(
    "options", [{}, {"momentum": 0.9, "masking": True, "hold": True}], ids=["plain", "held"]
)
def test_payloads_and_state_equal_the_kernels(codec, gradients, device, feedback, options):
    host = Encoder(codec, feedback, 2, **options)
    other = DeviceEncoder(codec, feedback, 2, device, **options)
    ties, poisoned = gradients(2).round() + 0.0, gradients(2)
    poisoned[0, 9] = np.nan
    huge = np.sign(gradients(2)) * (np.finfo(codec.layout.dtype).max / 4)
    for step, vectors in enumerate([ties, gradients(2), poisoned, gradients(2), huge, huge]):
        used = DenseCodec(codec.layout) if step == 1 else codec
        expected, out = np.full((2, 2, used.nbytes), 0xA5, np.uint8)
        tensor = torch.tensor(vectors, device=device)
        finite = other.encode(STREAMS, tensor, KEYS, out, used)
        assert_array_equal(finite, host.encode(STREAMS, vectors, KEYS, expected, used))
        assert_array_equal(out, expected)
        assert_array_equal(tensor.cpu(), vectors)
        for encoder in (host, other):
            encoder.commit(STREAMS[: 1 + step % 2])
        for name, state in host.state().items():
            assert_array_equal(other.state()[name], state)


def test_separate_tensors_after_a_restore(codec, gradients, device):
    host, other = Encoder(codec, "memory", 1), DeviceEncoder(codec, "memory", 1, device)
    state = {"residual": gradients(1)}
    host.restore(state)
    other.restore(state)
    arrays = list(codec.layout.split(gradients(1)[0]).values())
    tensors = [torch.tensor(array, device=device) for array in arrays]
    expected, out = np.empty((2, codec.nbytes), np.uint8)
    assert host.encode_tensors(0, [None, *map(torch.tensor, arrays[1:])], 8, expected)
    assert other.encode_tensors(0, [None, *tensors[1:]], 8, out)
    assert_array_equal(out, expected)
