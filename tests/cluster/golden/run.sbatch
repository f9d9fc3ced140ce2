#!/bin/bash
#SBATCH --job-name="it's \"50%\" $HOME"
#SBATCH --output="/scratch/my runs/50%%-%j.log"
#SBATCH --nodes=2
#SBATCH --ntasks=13
#SBATCH --cpus-per-task=4
#SBATCH --gpus-per-node=1
#SBATCH --time=4:00:00
#SBATCH --partition=gpu
#SBATCH --account=lab
#SBATCH --signal=B:USR1@120
#SBATCH --open-mode=append
#SBATCH --requeue
#SBATCH --mem=8G
#SBATCH --exclusive
#SBATCH --comment="a # b"
#SBATCH -C a100

trap '' USR1  # a warning is of no use before training starts
module load openmpi

set -e
mkdir -p '/scratch/my runs'
job='/scratch/my runs/50%'-"$SLURM_JOB_ID".toml
printf %s 'workers = 12
label = "it'"'"'s"
' > "$job"

# On SLURM's warning the run checkpoints, and `scontrol requeue` is called.
exec '/opt/my env/bin/python' -P -m mpigc.cluster.requeue 10 \
  '/opt/my env/bin/python' -P -m mpigc run "$job" -o '/scratch/my runs/50%.h5' --resume -n 13
