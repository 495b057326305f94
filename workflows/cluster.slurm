#!/bin/bash
# A Dask cluster for one Graphmill command, over a shared file system:  sbatch workflows/cluster.slurm run job.yaml
# A requeued job reuses the finished stages, and resumes training from its last checkpoint.
#SBATCH --job-name=graphmill
#SBATCH --nodes=4
#SBATCH --gpus-per-node=4
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --no-kill
#SBATCH --requeue

set -euo pipefail
file="$PWD/scheduler-$SLURM_JOB_ID.json"
rm -f "$file"
trap 'jobs -p | xargs -r kill; rm -f "$file"' EXIT
quiet=(--no-dashboard --dashboard-address 127.0.0.1:0)

dask scheduler --host "$SLURMD_NODENAME" --port 0 --scheduler-file "$file" "${quiet[@]}" &
# One worker on each node. Graphmill starts a rank for each of its GPUs.
srun --ntasks-per-node=1 --cpu-bind=none --no-kill dask worker --scheduler-file "$file" "${quiet[@]}" &

address=$(timeout 600 python - "$file" "$SLURM_JOB_NUM_NODES" <<'END'
import sys
from distributed import Client

with Client(scheduler_file=sys.argv[1]) as client:
    client.wait_for_workers(int(sys.argv[2]))
    print(client.scheduler.address)
END
)
graphmill "$@" "cluster.address=$address"
