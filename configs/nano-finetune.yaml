# Carries on from the shipped adapter, at a rate that keeps what it has learnt.
init: nano
dropout: {pose: 0.02, mask: 0.15, reference: 0.01, text: 0.05}
loss: {shift: 20}
optimizer: {lr: 1e-4, warmup_steps: 10}
