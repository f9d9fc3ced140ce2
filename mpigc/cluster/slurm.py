"""The batch script, as a pure function of its options, and its submission."""

import re
import shlex
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from mpigc.errors import InputError
from mpigc.job.slurm import SlurmTable


@dataclass(frozen=True)
class Batch:
    """A job for the queue. With `points` it is an array, and `output` is the sweep's folder."""

    name: str
    job_toml: str
    output: Path
    table: SlurmTable
    ranks: int
    python: str
    points: int | None = None

    @property
    def script_path(self) -> Path:
        return Path(f"{self._prefix}.sbatch")

    def log_path(self, job_id: str) -> Path:
        return Path(f"{self._prefix}-{job_id}.log")

    @property
    def _prefix(self) -> Path:
        return self.output / "slurm" / "sweep" if self.points else self.output.with_suffix("")

    def script(self) -> str:
        """The job is inside the script, which SLURM copies, so a queued job cannot change."""
        self._refuse_unquotable()
        paragraphs = [
            ["#!/bin/bash", *(f"#SBATCH {flag}" for flag in self._flags())],
            ["trap '' USR1  # a warning is of no use before training starts", *self.table.setup],
            [
                "set -e",
                f"mkdir -p {shlex.quote(str(self._prefix.parent))}",
                f'job={shlex.quote(str(self._prefix))}-"$SLURM_JOB_ID".toml',
                f'printf %s {shlex.quote(self.job_toml)} > "$job"',
            ],
            [
                "# On SLURM's warning the run checkpoints, and `scontrol requeue` is called.",
                f"exec {self._python('mpigc.cluster.requeue')} {self.table.requeues} \\",
                f"  {self._command()}",
            ],
        ]
        return "\n\n".join("\n".join(lines) for lines in paragraphs) + "\n"

    def _refuse_unquotable(self) -> None:
        if not self.name.isprintable():
            raise InputError(f"SLURM takes one printable line as a job's name, not {self.name!r}.")
        if not str(self.output).isprintable() or "\\" in str(self.output):
            raise InputError(
                f"SLURM cannot write its log beside {str(self.output)!r}. Choose an output whose "
                "path has no backslash, line break or other control character."
            )

    def _flags(self) -> list[str]:
        table = self.table
        log = str(self._prefix).replace("%", "%%") + ("-%A_%a.log" if self.points else "-%j.log")
        values = {
            "job-name": self.name,
            "output": log,
            "array": self.points and f"0-{self.points - 1}",
            "nodes": table.nodes,
            "ntasks": self.ranks,
            "cpus-per-task": table.cpus_per_rank,
            "gpus-per-node": table.gpus_per_node,
            "time": table.time,
            "partition": table.partition,
            "account": table.account,
            "signal": f"B:USR1@{table.warning_seconds}",
            "open-mode": "append",
        }
        flags = [f"--{name}={_quote(str(value))}" for name, value in values.items() if value]
        return [*flags, "--requeue", *map(_quote_flag, table.options)]

    def _command(self) -> str:
        output = f"-o {shlex.quote(str(self.output))}"
        if self.points:
            work = f'sweep "$job" {output} --point "$SLURM_ARRAY_TASK_ID"'
        else:
            work = f'run "$job" {output} --resume'
        if self.table.srun_mpi is None:
            return f"{self._python('mpigc')} {work} -n {self.ranks}"
        srun = [f"--mpi={self.table.srun_mpi}", f"--cpus-per-task={self.table.cpus_per_rank}"]
        return f"srun {shlex.join(srun)} --kill-on-bad-exit=1 {self._python('mpigc')} {work}"

    def _python(self, module: str) -> str:
        return shlex.join([self.python, "-P", "-m", module])


def _quote(text: str) -> str:
    """Quote for an #SBATCH line, which no shell reads: sbatch honours `\\` inside quotes too."""
    if re.fullmatch(r"[\w@%+=:,./-]*", text, re.ASCII):
        return text
    return '"' + re.sub(r'(["\\])', r"\\\1", text) + '"'


def _quote_flag(flag: str) -> str:
    name, *rest = re.split(r"([= ])", flag, maxsplit=1)
    return _quote(name) + (rest[0] + _quote(rest[1].strip()) if rest else "")


def sbatch(batch: Batch) -> str:
    """Save the script beside the output, queue it, and return SLURM's job id."""
    if shutil.which("sbatch") is None:
        raise InputError(
            "sbatch is not on PATH. Submit from a login node, or see the script with --dry-run."
        )
    script = batch.script()
    try:
        batch.script_path.parent.mkdir(parents=True, exist_ok=True)
        batch.script_path.write_text(script, encoding="utf-8")
    except OSError as error:
        raise InputError(f"Cannot write {batch.script_path}: {error.strerror}.") from None
    command = ["sbatch", "--parsable", str(batch.script_path)]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise InputError(
            f"SLURM refused {batch.script_path}. Check the job's [slurm] table.\n"
            + done.stderr.strip()
        )
    return done.stdout.strip().rpartition("\n")[2].partition(";")[0]
