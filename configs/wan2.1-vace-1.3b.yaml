# CoDance on VACE, which already follows poses and references, so step 0 makes real video. It plans to under 24 GB.
# The sampling settings are VACE's own.
backbone: Wan-AI/Wan2.1-VACE-1.3B-diffusers
precision: bfloat16
activation_checkpointing: true
kept_attention_gb: 0
steps: 2000
batch_size: 8
micro_batch_size: 1
checkpoint_every: 100
held_out_every: 250
sample_every: 1000
data: {frames: 81, min_frames: 17, height: 480, width: 832, workers: 2}
model:
  lora: {rank: 32, feed_forward: true}
  encoder_channels: 16
  encoder_growth: 2
  latent_size_layers: 1
  drawing: {extremities: true}
unbind: {probability: 0.5}
dropout: {reference: 0}
loss: {shift: 5, weighting: bell}
optimizer: {lr: 1e-4, warmup_steps: 100, schedule: constant}
sampling:
  steps: 50
  shift: 16
  guidance_scale: 5
  negative_drops: []
  retarget: true
  negative_prompt: 色调艳丽，过曝，静态，细节模糊不清，字幕，风格，作品，画作，画面，静止，整体发灰，最差质量，低质量，JPEG压缩残留，丑陋的，残缺的，多余的手指，画得不好的手部，画得不好的脸部，畸形的，毁容的，形态畸形的肢体，手指融合，静止不动的画面，杂乱的背景，三条腿，背景人很多，倒着走
