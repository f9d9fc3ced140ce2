#!/bin/bash
# Collective mode: every rank computes, and the job's workers are dealt over them.
#   sbatch slurm/collective.sbatch JOB.toml RUN.h5 [--set KEY=VALUE]...
#SBATCH --job-name=mpigc-collective
#SBATCH --ntasks=8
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
  --set mode=collective "${@:3}"
