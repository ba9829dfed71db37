#!/usr/bin/env bash
# Makes a nano backbone and an adapter for it in the folder $1. Running it again carries on where it stopped.
set -euo pipefail
work=$1
here=$(dirname "$0")
seed=1000 # clear of the small seeds that examples and scores use

draw() { # task, count, subjects, bystanders, height, width, further options
    seed=$((seed + 1))
    local cases=$work/cases/$1/$seed
    [ -d "$cases" ] && return
    rm -rf "$work/drawing"
    codance synth --out "$work/drawing" --seed $seed --frames 18 \
        --count "$2" --subjects "$3" --bystanders "$4" --height "$5" --width "$6" "${@:7}"
    mkdir -p "$work/cases/$1"
    mv "$work/drawing" "$cases"
}

draw animation 450 1 0 96 160
draw animation 400 2 0 96 160
draw animation 350 3 0 96 160
draw animation 250 4 0 96 160
draw animation 250 5 0 96 160
draw animation 350 1 1 96 160
draw animation 250 2 1 96 160
draw animation 150 1 0 160 96
draw animation 100 2 0 160 96
draw animation 100 1 0 128 128
draw animation 100 2 0 128 128
draw text 50 1 1 96 160 --other-actions
draw text 50 2 0 96 160 --other-actions
for task in animation text; do
    codance prepare "$work/cases/$task" --task $task --out "$work/$task"
done

python "$here/nano_backbone.py" "$work"
# On a CPU at this size, the plain attention kernel has the quicker backward pass.
DIFFUSERS_ATTN_BACKEND=_native_math codance train "$here/nano_adapter.yaml" backbone="$work/backbone" \
    data.animation="$work/animation" data.text="$work/text" output="$work/run"
