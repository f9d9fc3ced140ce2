#!/bin/bash
# A sweep as a job array, one point a task. `mpigc sweep JOB.toml --list` numbers the points.
#   sbatch --array=0-LAST slurm/sweep.sbatch JOB.toml FOLDER [--set KEY=VALUE]...
#SBATCH --job-name=mpigc-sweep
#SBATCH --ntasks=1
#SBATCH --cpus-per-task=1
#SBATCH --time=1:00:00
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append

# Load your MPI and Python here, for example:
#   module load openmpi && source .venv/bin/activate

# Two minutes before the time limit the point checkpoints and is requeued, at most 10 times.
exec python -m mpigc.cluster.requeue 10 \
  mpigc sweep "${1:?give a job file}" -o "${2:?give a folder}" -n "$SLURM_NTASKS" \
  --point "${SLURM_ARRAY_TASK_ID:?submit with --array}" "${@:3}"
