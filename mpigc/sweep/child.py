"""A process of the pool. It runs the points that arrive on its socket, one JSON line each."""

import json
import os
import queue
import signal
import socket
import sys
import threading
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Any

from mpigc.errors import InputError, TrainingError
from mpigc.job import Job
from mpigc.sweep.point import Point, run_point

Requests = queue.SimpleQueue[dict[str, Any] | None]


def serve(connection: socket.socket) -> None:
    # Outside training SIGTERM unwinds, so that locks and temporary files are removed.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    requests, working = Requests(), threading.Event()
    threading.Thread(target=_listen, args=(connection, requests, working), daemon=True).start()
    while request := requests.get():
        reply = json.dumps(_attempt(**request)).encode() + b"\n"
        working.clear()
        with suppress(ConnectionError):
            connection.sendall(reply)


def _listen(connection: socket.socket, requests: Requests, working: threading.Event) -> None:
    """The socket ends when the sweep is over, is interrupted or was killed. Stop in each case."""
    with suppress(ConnectionError):
        for line in connection.makefile("rb"):
            working.set()
            requests.put(json.loads(line))
    requests.put(None)
    if working.is_set():
        os.kill(os.getpid(), signal.SIGTERM)


def _attempt(job: str, path: str, ranks: int | None) -> tuple[str, str]:
    try:
        return run_point(Point(Job.from_toml(job), Path(path)), ranks)[1:]
    except (InputError, TrainingError) as refusal:
        return "failed", str(refusal)
    except Exception as fault:
        traceback.print_exc()
        return "failed", f"{type(fault).__name__}: {fault}"


if __name__ == "__main__":
    serve(socket.socket(fileno=int(sys.argv[1])))
