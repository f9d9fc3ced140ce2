"""The sparsifiers with memory against NumPy and PyTorch doing the same work, in float32.

python -m benchmarks.selection [maxpool] [topk] [small] [models] [shapes] [threads]
"""

import operator
import sys
from collections.abc import Callable
from functools import cache, partial

import numpy as np
import torch
from sklearn.datasets import load_digits

from benchmarks.timing import print_table, race
from mpigc import jit
from mpigc.compression import Encoder, ErrorFeedback, MaxPool, TopK, codec_for
from mpigc.compression.windows import Grid
from mpigc.layout import Layout
from mpigc.models.networks import BiLSTM, ResNet20

Step = Callable[[np.ndarray], object]

VOCABULARY = 9000  # about that of UDPOS


@cache
def gaussian(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


@cache
def real_gradient() -> np.ndarray:
    """The middle layer of an MLP 64-2048-2048-10 on 32 digits, after 10 steps of SGD."""
    torch.manual_seed(0)
    linear, relu = torch.nn.Linear, torch.nn.ReLU
    model = torch.nn.Sequential(
        linear(64, 2048), relu(), linear(2048, 2048), relu(), linear(2048, 10)
    )
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    images, labels = map(torch.tensor, load_digits(return_X_y=True))
    for batch in torch.arange(320).split(32):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(
            model(images[batch].float() / 16), labels[batch]
        ).backward()
        optimizer.step()
    return model[2].weight.grad.numpy()


def mostly_zero() -> np.ndarray:
    """An embedding's gradient: one row in 500 is used."""
    return gaussian(32768, 128) * (np.arange(32768) % 500 == 0)[:, None]


def numpy_add(like: np.ndarray) -> Step:
    residual = np.zeros_like(like)
    return lambda gradient: np.add(residual, gradient, out=residual)


def numpy_topk(like: np.ndarray, count: int) -> Step:
    residual, magnitudes = np.zeros((2, like.size), like.dtype)

    def step(gradient: np.ndarray) -> object:
        np.add(residual, gradient.ravel(), out=residual)
        indices = np.abs(residual, out=magnitudes).argpartition(-count)[-count:]
        values = residual[indices]
        residual[indices] = 0
        return indices, values

    return step


def torch_select(like: np.ndarray, choose: Callable[[torch.Tensor], torch.Tensor]) -> Step:
    residual, magnitudes = torch.zeros(2, like.size)

    def step(gradient: np.ndarray) -> object:
        residual.add_(torch.from_numpy(gradient.ravel()))
        indices = choose(torch.abs(residual, out=magnitudes))
        values = residual.index_select(0, indices)
        residual.index_fill_(0, indices, 0)
        return indices, values

    return step


def torch_topk(like: np.ndarray, count: int) -> Step:
    return torch_select(like, lambda magnitudes: magnitudes.topk(count, sorted=False).indices)


def torch_pool(like: np.ndarray, stride: int) -> Step:
    rows, columns, height, width = Grid.of(like.shape, stride)
    window = min(height, rows), min(width, columns)
    pool = partial(torch.nn.functional.max_pool2d, ceil_mode=True, return_indices=True)
    return torch_select(like, lambda flat: pool(flat.view(1, rows, columns), window)[1].flatten())


def entries(compressor: MaxPool | TopK, like: np.ndarray) -> int:
    return compressor.codec(Layout({"": like.shape}, like.dtype)).entries


def against(gradient: np.ndarray, ours: Step, *peers: Step, seconds: float = 0.02) -> list[float]:
    """Return our milliseconds, then each peer's time as a multiple of ours."""
    contenders = {str(n): partial(step, gradient) for n, step in enumerate([ours, *peers])}
    own, *others = race(contenders, turns=7, seconds=seconds).values()
    return [1e3 * own, *(other / own for other in others)]


def as_in_a_job(compressor: MaxPool | TopK, *shapes: tuple[int, ...]) -> Step:
    """A job stops at a gradient that is not finite, so it need not look for one beforehand."""
    codec = compressor.codec(Layout({str(n): s for n, s in enumerate(shapes)}, np.float32))
    encoder = Encoder(codec, "memory", 1, expendable=True)
    stream, key = np.zeros(1, np.int64), np.zeros(1, np.uint64)
    out = np.empty((1, codec.nbytes), np.uint8)
    return lambda gradient: encoder.encode(stream, gradient.reshape(1, -1), key, out)


def pool_row(name: str, gradient: np.ndarray, stride: int) -> list[object]:
    count = entries(MaxPool(stride), gradient)
    peers = numpy_add(gradient), torch_pool(gradient, stride), torch_topk(gradient, count)
    ours = ErrorFeedback(MaxPool(stride)).compress, as_in_a_job(MaxPool(stride), gradient.shape)
    own, job, add, pool, top = against(gradient, *ours, *peers)
    return [name, stride, own, 1 / add, pool, top, job / add, pool / job]


def topk_row(name: str, gradient: np.ndarray, ratio: float) -> list[object]:
    count = entries(TopK(ratio), gradient)
    peers = torch_topk(gradient, count), numpy_topk(gradient, count)
    return [name, ratio, *against(gradient, ErrorFeedback(TopK(ratio)).compress, *peers)]


POOL_HEADER = ["stride", "ms", "÷ `np.add`", "× `max_pool2d`", "× `torch.topk`"]
POOL_HEADER += ["in a job: ÷ `np.add`", "in a job: × `max_pool2d`"]
TOPK_HEADER = ["ratio", "ms", "× `torch.topk`", "× `np.argpartition`"]


def squares(*sides: int) -> dict[str, np.ndarray]:
    named = {f"{side}² Gaussian": gaussian(side, side) for side in sides}
    return named | {"2048² real": real_gradient()}


def maxpool() -> None:
    cases = squares(550, 1024, 2048, 5000).items()
    rows = (pool_row(*case, stride) for case in cases for stride in (5, 10))
    print_table("MaxPool with memory", ["gradient", *POOL_HEADER], rows)


def topk() -> None:
    cases = squares(2048, 5000).items()
    rows = (topk_row(*case, ratio) for case in cases for ratio in (0.01, 0.04))
    print_table("Top-K with memory", ["gradient", *TOPK_HEADER], rows)


def small() -> None:
    sizes = (10**power for power in range(1, 7))
    rows = (topk_row(f"{size:,}", gaussian(size), 0.04) for size in sizes)
    print_table("Top-K with memory on small vectors", ["entries", *TOPK_HEADER], rows)


def shapes() -> None:
    awkward = [(131072, 32), (1400000, 3), (3, 1400000), (512, 1024, 3, 3), (4194304,)]
    cases = {" × ".join(map(str, shape)): gaussian(*shape) for shape in awkward}
    cases["mostly zero"] = mostly_zero()
    rows = (pool_row(*case, 10) for case in cases.items())
    print_table("MaxPool on awkward shapes", ["gradient", *POOL_HEADER], rows)
    rows = iter([topk_row("mostly zero", mostly_zero(), 0.01)])
    print_table("Top-K on a sparse gradient", ["gradient", *TOPK_HEADER], rows)


def model_gradients() -> dict[str, list[np.ndarray]]:
    """Gradients of the built-in networks on one batch of random inputs."""
    torch.manual_seed(0)
    cases = {
        "ResNet-20": (ResNet20((3, 32, 32), 10), torch.randn(8, 3, 32, 32)),
        "BiLSTM": (BiLSTM((20,), 17, VOCABULARY), torch.randint(1, VOCABULARY, (32, 20))),
    }
    for network, inputs in cases.values():
        network(inputs).log_softmax(-1)[..., 0].mean().backward()
    return {
        name: [parameter.grad.numpy() for parameter in network.parameters()]
        for name, (network, _) in cases.items()
    }


def model_row(name: str, tensors: list[np.ndarray], compressor: MaxPool | TopK) -> list[object]:
    layout = Layout({str(n): tensor.shape for n, tensor in enumerate(tensors)}, np.float32)
    encoder = Encoder(codec_for(compressor, layout), "memory", 1)
    out = np.empty(encoder.codec.nbytes, np.uint8)
    loops = [[torch_topk(tensor, entries(compressor, tensor)) for tensor in tensors]]
    if isinstance(compressor, MaxPool):
        loops.append([torch_pool(tensor, compressor.stride) for tensor in tensors])
    peers = [lambda _, steps=steps: list(map(operator.call, steps, tensors)) for steps in loops]
    gradients = list(map(torch.from_numpy, tensors))
    figures = against(tensors[0], lambda _: encoder.encode_tensors(0, gradients, 0, out), *peers)
    return [name, len(tensors), f"{layout.size:,}", compressor, *figures, ""][:7]


def models() -> None:
    operators = MaxPool(5), MaxPool(10), TopK(0.01), TopK(0.04)
    rows = (model_row(*case, kind) for case in model_gradients().items() for kind in operators)
    header = [
        "model",
        "tensors",
        "entries",
        "operator",
        "ms",
        "× `topk` loop",
        "× `max_pool2d` loop",
    ]
    print_table("All tensors of a model, with memory", header, rows)


def threads() -> None:
    def on(count: int, step: Step) -> Step:
        return lambda gradient: (jit.set_threads(count), step(gradient))

    def row(tensors: int, side: int, compressor: MaxPool | TopK) -> list[object]:
        steps = (on(count, as_in_a_job(compressor, *[(side, side)] * tensors)) for count in (2, 1))
        # The scheduler takes some milliseconds to move a thread that has woken to an idle core.
        figures = against(gaussian(tensors * side**2), *steps, seconds=0.2)
        return [f"{tensors} × {side}²", compressor, *figures]

    cases = (1, 2048), (1, 5000), (100, 500)
    rows = (row(*case, kind) for case in cases for kind in (MaxPool(5), TopK(0.04)))
    print_table("Two threads", ["tensors", "operator", "ms", "× one thread"], rows)
    jit.set_threads(1)


if __name__ == "__main__":
    torch.set_num_threads(1)
    tables = {table.__name__: table for table in (maxpool, topk, small, models, shapes, threads)}
    for name in sys.argv[1:] or tables:
        tables[name]()
