#!/bin/bash
#SBATCH --job-name=sweep
#SBATCH --output=/scratch/sweep/slurm/sweep-%A_%a.log
#SBATCH --array=0-5
#SBATCH --ntasks=5
#SBATCH --cpus-per-task=1
#SBATCH --signal=B:USR1@120
#SBATCH --open-mode=append
#SBATCH --requeue

trap '' USR1  # a warning is of no use before training starts

set -e
mkdir -p /scratch/sweep/slurm
job=/scratch/sweep/slurm/sweep-"$SLURM_JOB_ID".toml
printf %s 'workers = 4
' > "$job"

# On SLURM's warning the run checkpoints, and `scontrol requeue` is called.
exec python -P -m mpigc.cluster.requeue 10 \
  srun --mpi=pmix --cpus-per-task=1 --kill-on-bad-exit=1 python -P -m mpigc sweep "$job" -o /scratch/sweep --point "$SLURM_ARRAY_TASK_ID"
