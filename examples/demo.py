"""Train the quick-start job twice on real ranks with real delays: waiting for all, then coded.

python examples/demo.py        # about 25 s
"""

from pathlib import Path
from tempfile import TemporaryDirectory

import mpigc

RANKS = 4
coded = mpigc.load_job(Path(__file__).parents[1] / "jobs/quickstart.toml")
jobs = {
    "wait for all": coded.replace({"code": None, "server": None, "compression": None}),
    "coded, compressed": coded,
}

print(
    f"{coded.workers} workers on {RANKS} MPI ranks learn handwritten digits. In each round, each is"
    f" {coded.stragglers.delay * 1000:.0f} ms late with probability {coded.stragglers.probability}."
)
results = {}
with TemporaryDirectory() as folder:
    for name, job in jobs.items():
        print(f"\n{name}:", flush=True)
        run = mpigc.run(job, Path(folder, f"{name}.h5"), ranks=RANKS)
        totals = [run.rounds[column].sum() for column in ("seconds", "bytes_up", "bytes_down")]
        results[name] = (*totals, run.evaluations["test_accuracy"][-1])

print(f"\n{'':18}{'time':>9}{'upload':>11}{'download':>11}{'test accuracy':>15}")
for name, (seconds, up, down, accuracy) in results.items():
    print(f"{name:18}{seconds:7.2f} s{up / 1e6:8.1f} MB{down / 1e6:8.1f} MB{accuracy:15.1%}")
slow, fast = results.values()
print(f"\n{slow[0] / fast[0]:.0f} times sooner, with {slow[1] / fast[1]:.0f} times less uploaded.")
