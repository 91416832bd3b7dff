#!/bin/sh
# sbatch --ntasks 8 --cpus-per-task 4 examples/train.sbatch logistic clicks/ --model clicks.model
#
# Submit it from a folder that all hosts share, with aangel on the PATH. Its arguments go to
# `aangel train`, and NODE_FLAGS to the nodes.
#SBATCH --job-name=aangel
set -eu

meeting=$(mktemp -d "$PWD/aangel-$SLURM_JOB_ID-XXXXXX")
trap 'rm -r "$meeting"' EXIT    # Slurm ends the nodes with this script.
trap 'exit 1' INT TERM
aangel secret "$meeting/secret"

srun --cpus-per-task "${SLURM_CPUS_PER_TASK:-1}" python -m aangel.node auto \
    --master-file "$meeting/master" --secret "$meeting/secret" ${NODE_FLAGS:-} &
aangel train "$@" --master-file "$meeting/master" --secret "$meeting/secret"
