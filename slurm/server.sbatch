#!/bin/bash
# Server mode: rank 0 serves, and the job's workers are dealt over the other ranks.
#   sbatch slurm/server.sbatch JOB.toml RUN.h5 [--set KEY=VALUE]...
#SBATCH --job-name=mpigc-server
#SBATCH --ntasks=13
#SBATCH --cpus-per-task=1
#SBATCH --time=1:00:00
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append

# Load your MPI and Python here, for example:
#   module load openmpi && source .venv/bin/activate

# Two minutes before the time limit the run checkpoints and is requeued, at most 10 times.
exec python -m mpigc.cluster.requeue 10 \
  mpigc run "${1:?give a job file}" -o "${2:?give an output}" --resume -n "$SLURM_NTASKS" \
  --set mode=server "${@:3}"
