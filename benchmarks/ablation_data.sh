#!/usr/bin/env bash
# Draws and prepares three datasets in the folder $1: `solo`, `all` (the same clips, and true groups) and `text`.
set -euo pipefail
work=$1
seed=1000 # clear of the small seeds that examples and scores use
export TQDM_DISABLE=1

draw() { # folder, count, subjects, bystanders, height, width, further options
    seed=$((seed + 1))
    local cases=$work/cases/$1/$seed drawing=$work/cases/.drawing-$seed
    [ -d "$cases" ] && return
    rm -rf "$drawing"
    mkdir -p "$work/cases/$1"
    {
        codance synth --out "$drawing" --seed $seed --frames 36 \
            --count "$2" --subjects "$3" --bystanders "$4" --height "$5" --width "$6" "${@:7}"
        mv "$drawing" "$cases"
    } &
    drawers+=($!)
}

[ -d "$work/all" ] && [ ! -d "$work/cases" ] && exit
drawers=()
draw solo 700 1 0 96 160
draw solo 100 1 0 160 96
draw groups 330 2 0 96 160
draw groups 280 3 0 96 160
draw groups 200 4 0 96 160
draw groups 250 5 0 96 160
draw groups 60 2 0 160 96
draw groups 330 1 1 96 160
draw groups 150 2 1 96 160
draw groups 50 3 1 96 160
draw text 40 1 1 96 160 --other-actions
draw text 40 2 0 96 160 --other-actions
for drawer in "${drawers[@]}"; do wait "$drawer"; done

codance prepare "$work/cases/text" --task text --out "$work/text"
codance prepare "$work/cases/solo" --out "$work/solo"
cp -RT "$work/solo" "$work/all"
codance prepare "$work/cases/groups" --out "$work/all"
rm -r "$work/cases"
