# What every arm changes in the `nano-adapter` preset. The datasets are those of `benchmarks/ablation_data.sh`.
steps: 3200
data: {animation: solo, text: text, cache: cache, composed: 0, different_dances: 0.2}
