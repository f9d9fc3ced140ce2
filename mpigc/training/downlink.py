"""The model as the workers see it."""

import numpy as np

from mpigc.compression import ChangeLog, apply_patch
from mpigc.models import Model
from mpigc.randomness import derive_key
from mpigc.training.messages import ReplyFormats
from mpigc.training.problem import Problem


class CompressedDownlink:
    """Moves the workers' model x̂ towards the server's x by x̂ ← x̂ + C(x − x̂).

    What is not sent stays in x − x̂, which is thus the downlink's error feedback. Few entries of
    x̂ change in a round, so the exact patch that carries them is as small as an upload.
    """

    def __init__(self, problem: Problem, formats: ReplyFormats) -> None:
        self._seed, self._formats = problem.job.seed, formats
        self._split = problem.model.parameters.size

    def approach(self, round: int, sent_state: np.ndarray, state: np.ndarray) -> np.ndarray:
        """Return the workers' next state, given the one they have and the server's."""
        codec, split = self._formats.of(round).codec, self._split
        key = derive_key(self._seed, "downlink", round)
        payload = codec.pack_change(state[:split], sent_state[:split], key)
        next_state = np.concatenate([sent_state[:split], state[split:]])
        codec.add(next_state[:split], payload, np.zeros(1, np.int64), np.ones(1))
        return next_state


def rehearse_patches(model: Model, tracked: bool) -> None:
    """Load the kernels that write and apply patches."""
    vector = np.zeros(1, model.dtype)
    log = ChangeLog(vector, tracked)
    log.update(vector, 1)
    for version in (0, 1):
        apply_patch(vector, log.patch(version))
