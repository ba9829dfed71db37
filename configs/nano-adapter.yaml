# A whole adapter from nothing, on a backbone that never saw a skeleton: the recipe of `--model nano-2` and of the
# ablation. It is `wan2.1-i2v-14b-recommended` with sizes and rates for that backbone.
backbone: nano-2
precision: bfloat16
compile: true
steps: 13400
batch_size: 16
micro_batch_size: 16
checkpoint_every: 250
sample_every: 1000
data: {p_animation: 0.97, composed: 1, different_dances: 0.6, held_out: 0}
model:
  lora: {rank: 64, feed_forward: true, output: true}
  encoder_channels: 16
  encoder_growth: 2
  latent_size_layers: 1
  drawing: {min_radius: 1.5}
unbind: {min_scale: 0.6}
dropout: {pose: 0.02, mask: 0.15, reference: 0.01, text: 0.05}
loss: {shift: 20}
optimizer: {lr: 1.5e-3, warmup_steps: 100}
sampling: {steps: 2, shift: 20, guidance_scale: 1}
