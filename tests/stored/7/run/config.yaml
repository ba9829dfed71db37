backbone: nano-2
init:
output: run
steps: 3
batch_size: 2
micro_batch_size: 8
seed: 0
precision: float32
activation_checkpointing: false
kept_attention_gb: 4.0
fp8: false
int8: false
compile:
zero_stage: 2
offload: none
checkpoint_every: 2
keep_checkpoints: 2
held_out_every: 50
held_out_samples: 2
sample_every: 0
samples: 2
wandb:
data:
  animation:
  - dataset
  text:
  animation_weights:
  text_weights:
  max_video_weight: 3.0
  p_animation: 0.8
  p_region: 0.0
  composed: 0.0
  different_dances: 0.2
  frames: 5
  min_frames: 9
  min_leftover: 0.0
  height: 32
  width: 48
  held_out: 0.05
  cache:
  workers: 0
model:
  lora:
    rank: 1
    alpha:
    feed_forward: false
    image_attention: true
    output: false
  pose: true
  mask: true
  text: true
  reference: true
  encoder_channels: 2
  encoder_growth: 1
  full_size_layers: 0
  latent_size_layers: 0
  drawing:
    radius: 4.0
    min_radius: 1.0
    channels: rgb
    extremities: false
    canvas:
unbind:
  pose: true
  features: true
  probability: 0.8
  one_for_all: 0.8
  min_scale: 0.5
  max_scale: 1.5
  max_copies: 2
dropout:
  pose: 0.05
  mask: 0.1
  reference: 0.1
  text: 0.1
loss:
  shift: 3.0
  weighting: uniform
optimizer:
  lr: 0.002
  warmup_steps: 20
  schedule: cosine
  weight_decay: 0.01
  max_grad_norm: 1.0
  ema: 0.0
sampling:
  steps: 8
  scheduler: backbone
  shift:
  guidance_scale: 1.5
  prompt:
  negative_prompt: ''
  negative_drops:
  - pose
  retarget: false
  background: generate
validation:
  jobs:
  steps:
  guidance_scale:
