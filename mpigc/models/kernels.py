"""The NumPy models' losses, and the gradients of many small batches of a linear model."""

import math

import numpy as np

from mpigc.jit import kernel

SQUARED, LOGISTIC, SOFTMAX = range(3)

# Sums may be reordered, so that they vectorise. NaN and infinity keep their meaning.
_VECTORISED = {"reassoc", "contract"}


@kernel(inline="always")
def _differentiate(loss: int, scores: np.ndarray, target: np.ndarray, scale: float) -> None:
    """Replace one sample's scores with `scale` times the derivative of its loss."""
    if loss == SQUARED:
        for output in range(len(scores)):
            scores[output] = 2 * scale / len(scores) * (scores[output] - target[output])
    elif loss == LOGISTIC:
        scores[0] = scale * (1 / (1 + math.exp(-scores[0])) - target[0])
    else:
        top = scores[_first_largest(scores)]
        total = 0.0
        for output in range(len(scores)):
            scores[output] = math.exp(scores[output] - top)
            total += scores[output]
        for output in range(len(scores)):
            scores[output] = scale * (scores[output] / total - (output == target[0]))


@kernel(inline="always")
def _first_largest(scores: np.ndarray) -> int:
    best = 0
    for output in range(1, len(scores)):
        if scores[output] > scores[best]:
            best = output
    return best


@kernel()
def differentiate(loss: int, scores: np.ndarray, targets: np.ndarray, scale: float) -> None:
    """Replace the scores (samples × outputs) with `scale` times the losses' derivatives."""
    for sample in range(len(scores)):
        _differentiate(loss, scores[sample], targets[sample], scale)


@kernel()
def add_losses(loss: int, scores: np.ndarray, targets: np.ndarray, totals: np.ndarray) -> None:
    """Add to each model's [loss, correct], given scores of shape samples × models × outputs."""
    samples, models, outputs = scores.shape
    for sample in range(samples):
        label = targets[sample, 0]
        for model in range(models):
            if loss == SQUARED:
                for output in range(outputs):
                    error = scores[sample, model, output] - targets[sample, output]
                    totals[model, 0] += error * error / outputs
            elif loss == LOGISTIC:
                logit = scores[sample, model, 0]
                wrong = -logit if label else logit
                totals[model, 0] += max(wrong, 0.0) + math.log1p(math.exp(-abs(wrong)))
                totals[model, 1] += (logit > 0) == label
            else:
                logits = scores[sample, model]
                best = _first_largest(logits)
                total = 0.0
                for output in range(outputs):
                    total += math.exp(logits[output] - logits[best])
                totals[model, 0] += math.log(total) + (logits[best] - logits[int(label)])
                totals[model, 1] += best == label


@kernel()
def add_scaled(target: np.ndarray, scale: float, source: np.ndarray) -> None:
    for index in range(len(target)):
        target[index] += scale * source[index]


@kernel(fastmath=_VECTORISED)
def linear_gradients(
    loss: int,
    l2: float,
    states: np.ndarray,
    width: int,
    values: np.ndarray,
    columns: np.ndarray | None,
    starts: np.ndarray | None,
    targets: np.ndarray,
    rows: np.ndarray,
    offsets: np.ndarray,
    longest: int,
    out: np.ndarray,
) -> None:
    """Write the gradient of each batch of at most `longest` rows, and skip the others.

    The features are the CSR arrays `values`, `columns` and `starts`, or dense and flat in `values`.
    Indices are unsigned so that Numba leaves out its test for negative ones.
    """
    outputs = out.shape[1] // (width + 1)
    bias = outputs * width
    scores = np.empty(outputs)
    for batch in range(len(out)):
        count = offsets[batch + 1] - offsets[batch]
        if count > longest:
            continue
        own = batch if len(states) > 1 else 0
        for index in range(bias):
            out[batch, index] = l2 * states[own, index]
        for output in range(outputs):
            out[batch, bias + output] = 0
        for position in range(offsets[batch], offsets[batch + 1]):
            row = rows[position]
            first = np.uint64(row * width if starts is None else starts[row])
            entries = np.uint64(width if starts is None else starts[row + 1] - starts[row])
            for output in range(outputs):
                weights = np.uint64(output * width)
                score = 0.0
                for entry in range(entries):
                    column = np.uint64(entry if columns is None else columns[first + entry])
                    score += states[own, weights + column] * values[first + entry]
                scores[output] = score + states[own, bias + output]
            _differentiate(loss, scores, targets[row], 1 / count)
            for output in range(outputs):
                weights = np.uint64(output * width)
                slope = scores[output]
                out[batch, bias + output] += slope
                for entry in range(entries):
                    column = np.uint64(entry if columns is None else columns[first + entry])
                    out[batch, weights + column] += slope * values[first + entry]
