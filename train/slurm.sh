#!/usr/bin/env bash
# sbatch --nodes 2 train/slurm.sh wan2.1-i2v-14b-recommended data.animation=data/dance batch_size=16 output=runs/wan
#
# Submit it with codance's environment active. Options given to sbatch outrank these; keep a task for each GPU.
#SBATCH --job-name codance
#SBATCH --ntasks-per-node 8
#SBATCH --gpus-per-node 8
#SBATCH --cpus-per-task 4
#SBATCH --mem 0
#SBATCH --time 4:00:00
#SBATCH --signal USR1@300
#SBATCH --requeue
#SBATCH --open-mode append
set -uo pipefail

MASTER_ADDR=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
export MASTER_ADDR MASTER_PORT=$((20000 + SLURM_JOB_ID % 10000))

# Each task is a rank, with no launcher between, so Slurm's signals reach it.
# shellcheck disable=SC2016
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" --kill-on-bad-exit=0 --wait=120 bash -c \
    'RANK=$SLURM_PROCID LOCAL_RANK=$SLURM_LOCALID WORLD_SIZE=$SLURM_NTASKS exec python -m codance.train "$@"' rank "$@"
status=$?

# USR1: the time limit is near, and the run has saved. Another signal: a node is shutting down, or a rank was killed,
# which may happen every time. scancel ends this script itself, so nothing undoes it.
if ((status == 128 + $(kill -l USR1) || (status > 128 && ${SLURM_RESTART_COUNT:-0} < 20))); then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
