"""Where momentum belongs when gradients are compressed with memory. Needs MNIST.

    python -m benchmarks.momentum        # about two minutes

Twelve workers train an MLP 784-128-10 on 32 samples each a round, with momentum 0.9: on the
server, on the workers before compression, or there with masking. Each gets its best learning rate.
"""

import numpy as np

from benchmarks.timing import print_table
from mpigc.compression import Encoder, MaxPool, TopK, codec_for
from mpigc.data import Dataset, open_dataset
from mpigc.job import load_job
from mpigc.models import build_model
from mpigc.models.protocol import Batches

WORKERS, BATCH, ROUNDS, MOMENTUM = 12, 32, 300, 0.9
PLACES = ("server", "workers", "workers, masked")
RATES, SEEDS = (0.01, 0.03, 0.1, 0.3, 1.0), (0, 1)
JOB = load_job(
    {"workers": WORKERS, "data": {"source": "mnist"}, "model": {"kind": "mlp", "hidden": [128]}}
)


def accuracy(
    data: Dataset, compressor: MaxPool | TopK, place: str, rate: float, seed: int
) -> float:
    model, rng = build_model(JOB.model, data.description, seed), np.random.default_rng(seed)
    state, codec = model.initial_state(), codec_for(compressor, model.parameters)
    on_server = MOMENTUM if place == "server" else 0.0
    masking = place == "workers, masked"
    encoder = Encoder(codec, "memory", WORKERS, momentum=MOMENTUM - on_server, masking=masking)
    workers, gradients = np.arange(WORKERS), np.empty((WORKERS, model.size), model.dtype)
    payloads, step = np.empty((WORKERS, codec.nbytes), np.uint8), np.zeros_like(state)
    keys, offsets = np.zeros(WORKERS, np.uint64), np.arange(WORKERS + 1) * BATCH
    for _ in range(ROUNDS):
        rows = rng.integers(len(data.train), size=WORKERS * BATCH)
        model.gradients(state, data.train, Batches(rows, offsets, keys), gradients)
        encoder.encode(workers, gradients, keys, payloads)
        step *= on_server
        codec.add(step, payloads, workers, np.full(WORKERS, 1 / WORKERS))
        state -= rate * step
    _, correct, count = model.evaluate(state, data.test)
    return 100 * correct / count


def best(data: Dataset, compressor: MaxPool | TopK, place: str) -> str:
    score, rate = max(
        (np.mean([accuracy(data, compressor, place, rate, seed) for seed in SEEDS]), rate)
        for rate in RATES
    )
    return f"{score:.1f}% (rate {rate})"


if __name__ == "__main__":
    mnist = open_dataset(JOB.data, classification=True, dtype=np.float32, blocks=1, seed=0)
    operators = {"MaxPool 5": MaxPool(5), "MaxPool 10": MaxPool(10), "Top-K 1%": TopK(0.01)}
    rows = ([name, *(best(mnist, kind, p) for p in PLACES)] for name, kind in operators.items())
    print_table(f"Test accuracy after {ROUNDS} rounds", ["operator", *PLACES], rows)
