"""Runs points in child processes, which are reused so that each pays for start-up once.

A standard process pool would fail every pending point when one child crashes.
"""

import json
import os
import select
import signal
import socket
import subprocess
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress

import psutil

from mpigc.cluster.signals import StopRequest
from mpigc.cluster.threads import THREAD_VARIABLES
from mpigc.sweep.point import Outcome, Point

_ONE_THREAD = dict.fromkeys(THREAD_VARIABLES, "1")
_POLL_SECONDS = 0.1
_EXIT_SECONDS = 10


class Child:
    def __init__(self, one_thread: bool) -> None:
        self._socket, theirs = socket.socketpair()
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        environment.update(_ONE_THREAD if one_thread else {})
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "mpigc.sweep.child", str(theirs.fileno())],
                env=environment,
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Ctrl-C reaches the sweep alone, which passes it on once
            )
        self._replies = self._socket.makefile("rb")
        self.has_ended = False

    def fileno(self) -> int:
        return self._socket.fileno()

    def start(self, point: Point, ranks: int | None) -> None:
        self._point = point
        request = {"job": point.job.to_toml(), "path": str(point.path), "ranks": ranks}
        with suppress(ConnectionError):  # `outcome` reports a child that has died
            self._socket.sendall(json.dumps(request).encode() + b"\n")

    def outcome(self, stopping: bool) -> Outcome:
        with suppress(ConnectionError):
            if reply := self._replies.readline():
                return Outcome(self._point.path, *json.loads(reply))
        self.has_ended = True
        if stopping:
            return Outcome(self._point.path, "interrupted")
        code = self._process.wait()
        end = (
            f"was killed ({signal.strsignal(-code)})" if code < 0 else f"exited with status {code}"
        )
        return Outcome(self._point.path, "failed", f"its process {end}")

    def ask_to_stop(self) -> None:
        with suppress(OSError):  # it may have gone already
            self._socket.shutdown(socket.SHUT_WR)

    def close(self, patience: float = _EXIT_SECONDS) -> None:
        self.ask_to_stop()
        try:
            self._process.wait(patience)
        except subprocess.TimeoutExpired:
            for process in psutil.Process(self._process.pid).children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            self._process.kill()
            self._process.wait()
        self._replies.close()
        self._socket.close()


def run_in_pool(
    points: Iterable[Point], processes: int, ranks: int | None, stop: StopRequest
) -> Iterator[Outcome]:
    """Yield outcomes as they come. Once `stop` is requested, running points checkpoint and end."""
    waiting = deque(points)
    busy: list[Child] = []
    try:
        while busy or (waiting and not stop.requested):
            while waiting and len(busy) < processes and not stop.requested:
                busy.append(Child(one_thread=processes > 1))
                busy[-1].start(waiting.popleft(), ranks)
            for child in busy if stop.requested else ():
                child.ask_to_stop()
            for child in select.select(busy, [], [], _POLL_SECONDS)[0]:
                outcome = child.outcome(stop.requested)
                if waiting and not child.has_ended and not stop.requested:
                    child.start(waiting.popleft(), ranks)
                else:
                    child.close()
                    busy.remove(child)
                yield outcome
    finally:
        for child in busy:
            child.close(patience=0)
