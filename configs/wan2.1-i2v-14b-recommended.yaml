# The recipe of `nano-adapter` at full size: the paper's method, with composed groups, a LoRA that reaches further
# and a pose encoder that widens. It runs only the tokens near the dancers, and keeps the background.
# Sizes and rates follow UniAnimate-DiT.
backbone: Wan-AI/Wan2.1-I2V-14B-480P-Diffusers
precision: bfloat16
activation_checkpointing: true
steps: 5000
batch_size: 8
micro_batch_size: 1
checkpoint_every: 100
held_out_every: 250
sample_every: 1000
data: {p_region: 0.9, composed: 1, different_dances: 0.6, frames: 81, min_frames: 17, height: 480, width: 832, workers: 2}
model:
  lora: {rank: 128, feed_forward: true, output: true}
  encoder_channels: 16
  encoder_growth: 2
  full_size_layers: 3
  latent_size_layers: 1
  drawing: {extremities: true}
loss: {shift: 5, weighting: bell}
optimizer: {lr: 1e-4, warmup_steps: 100, schedule: constant}
sampling: {steps: 50, shift: 5, guidance_scale: 1.5, background: keep, retarget: true}
