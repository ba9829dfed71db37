# For `train/nano.sh`: a short run with aligned skeletons, which shows whether a model learns to follow them.
precision: bfloat16
steps: 1100
batch_size: 16
micro_batch_size: 16
held_out_every: 250
held_out_samples: 64
data: {p_animation: 0.95, held_out: 0.02}
model:
  lora: {rank: 64}
unbind: {pose: false, features: false}
dropout: {reference: 0.02}
loss: {shift: 6}
optimizer: {lr: 2e-3, warmup_steps: 100}
sampling: {steps: 4, guidance_scale: 1}
