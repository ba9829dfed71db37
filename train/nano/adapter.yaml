# The recipe of the shipped adapter. `make nano` starts it from the encoders that were pretrained with the backbone.
precision: bfloat16
compile: true
steps: 240
batch_size: 8
micro_batch_size: 8
checkpoint_every: 50
sample_every: 0
data: {frames: 5, min_frames: 5, height: 176, width: 288, p_animation: 0.97, p_region: 0.8, held_out: 0}
model:
  lora: {rank: 32, feed_forward: true, output: true}
  encoder_channels: 16
  encoder_growth: 2
  latent_size_layers: 2
  drawing: {min_radius: 2.5}
unbind: {probability: 0.5, min_scale: 0.6, max_copies: 1}
dropout: {pose: 0.01, mask: 0.1, reference: 0, text: 0.03}
loss: {shift: 20}
optimizer: {lr: 2e-4, warmup_steps: 30}
sampling: {steps: 1, scheduler: euler, shift: 1, guidance_scale: 1, retarget: true, background: keep}
