#!/bin/bash
# One Graphmill job on one Slurm node, with a rank on each GPU:  sbatch workflows/run.slurm job.yaml
# A requeued job reuses the finished stages, and resumes training from its last epoch.
#SBATCH --job-name=graphmill
#SBATCH --nodes=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=32
#SBATCH --mem=128G
#SBATCH --requeue

set -euo pipefail
exec graphmill run "$@" "train.ranks=${SLURM_GPUS_ON_NODE:-1}" "cluster.memory=$((SLURM_MEM_PER_NODE / 2))MiB"
