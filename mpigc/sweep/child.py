"""A process of the pool. It runs the points that arrive on its socket, one JSON line each."""

import json
import queue
import signal
import socket
import sys
import threading
import traceback
from pathlib import Path
from typing import Any

from mpigc.errors import InputError, TrainingError
from mpigc.job import Job
from mpigc.sweep.point import Point, run_point


def serve(connection: socket.socket) -> None:
    # Outside training SIGTERM unwinds, so that locks and temporary files are removed.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    requests: queue.SimpleQueue[dict[str, Any]] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(connection, requests), daemon=True).start()
    status = ""
    while status != "interrupted":
        status, note = _attempt(**requests.get())
        connection.sendall(json.dumps([status, note]).encode() + b"\n")


def _listen(connection: socket.socket, requests: queue.SimpleQueue[dict[str, Any]]) -> None:
    """The socket ends when the sweep is over, is interrupted or was killed. Stop in each case."""
    try:
        for line in connection.makefile("rb"):
            requests.put(json.loads(line))
    finally:
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)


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
