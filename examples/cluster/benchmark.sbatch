#!/bin/sh
#SBATCH --job-name=tokenwire
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=2
#SBATCH --time=00:20:00
# Submit it from a folder that all nodes share:
#   sbatch benchmark.sbatch --base-url http://vllm:8000 --request-rate 400 --duration 60
set -eu
results="tokenwire-$SLURM_JOB_ID"

# From Slurm 22.05 to early 23.11, srun does not inherit --cpus-per-task.
# `|| true` lets the report merge the other ranks' records even if one rank fails.
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" tokenwire run --distributed --result-dir "$results" "$@" || true
tokenwire report "$results" --save-result --result-dir "$results" --html "$results/report.html"
