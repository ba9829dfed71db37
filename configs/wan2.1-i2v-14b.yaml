# Image-to-video, which has already learnt to keep a picture's look.
backbone: Wan-AI/Wan2.1-I2V-14B-480P-Diffusers
precision: bfloat16
activation_checkpointing: true
steps: 5000
batch_size: 8
micro_batch_size: 1
checkpoint_every: 100
held_out_every: 250
sample_every: 1000
data: {frames: 81, min_frames: 17, height: 480, width: 832, workers: 2}
model:
  lora: {rank: 128, feed_forward: true}
  encoder_channels: 16
  full_size_layers: 3
loss: {shift: 5, weighting: bell}
optimizer: {lr: 1e-4, warmup_steps: 100, schedule: constant}
sampling: {steps: 50, shift: 5, guidance_scale: 1.5}
