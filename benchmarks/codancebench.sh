#!/usr/bin/env bash
# Both protocols on a folder of cases, and one report that compares them. Further options go to `codance batch`.
#
#   GPUS=8 benchmarks/codancebench.sh cases runs/bench --model runs/wan/adapter
set -euo pipefail
cases=$1 out=$2
launcher=(python)
if ((${GPUS:-1} > 1)); then launcher=(torchrun --standalone --nproc_per_node "$GPUS"); fi

for protocol in all single; do
    "${launcher[@]}" -m codance batch "$cases" --protocol $protocol --model nano --format png --out "$out/$protocol" "${@:3}"
done
codance evaluate "$cases" "$out/all" "$out/single" ${METRICS:+--metrics "$METRICS"} ${NETWORKS:+--networks "$NETWORKS"}
