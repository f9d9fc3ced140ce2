"""Turn Ctrl-C, SIGTERM and SLURM's warning into a request that training answers between rounds."""

import signal
import threading
from types import FrameType
from typing import Any, ClassVar

from mpigc.errors import TrainingError

INTERRUPTED = 75  # EX_TEMPFAIL: the exit status of a run that was stopped and can resume
CUT_SHORT = 128 + signal.SIGTERM  # that of a launch which was stopped before rank 0 could answer
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)


class CutShort(TrainingError):
    """A signal ended the ranks before they had recorded it, so there is no run to return."""

    exit_status = INTERRUPTED


class StopRequest:
    """While entered, a stop signal sets `requested`, and a second Ctrl-C raises KeyboardInterrupt.

    Entering one inside another gives the outer one, so a signal between two runs is not lost.
    """

    _outermost: ClassVar["StopRequest | None"] = None

    def __init__(self) -> None:
        self.requested = False
        self._interrupted = False
        self._replaced: dict[signal.Signals, Any] = {}

    def __enter__(self) -> "StopRequest":
        if threading.current_thread() is not threading.main_thread():
            return self
        if StopRequest._outermost is None:
            StopRequest._outermost = self
            self._replaced = {number: signal.signal(number, self._note) for number in _STOP_SIGNALS}
        return StopRequest._outermost

    def __exit__(self, *exception: object) -> None:
        if StopRequest._outermost is self:
            StopRequest._outermost = None
            for number, handler in self._replaced.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _note(self, number: int, frame: FrameType | None) -> None:
        self.requested = True
        if number == signal.SIGINT:
            if self._interrupted:
                raise KeyboardInterrupt
            self._interrupted = True
