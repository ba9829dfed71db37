# The defaults: a new adapter on the shipped nano backbone, in float32 on a CPU.
backbone: nano
precision: float32
activation_checkpointing: false
steps: 300
batch_size: 8
micro_batch_size: 8
checkpoint_every: 100
held_out_every: 50
data: {frames: 9, min_frames: 9, height: 96, width: 160, workers: 0}
model:
  lora: {rank: 16, feed_forward: true}
  encoder_channels: 32
  full_size_layers: 0
loss: {shift: 3, weighting: uniform}
optimizer: {lr: 2e-3, warmup_steps: 20, schedule: cosine}
sampling: {steps: 8, shift: null, guidance_scale: 1.5}
