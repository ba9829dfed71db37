# Two drawn figures, each with a dance of its own.
model: nano
background: drawn/background.png
prompt: cyan robot and pink bear
people:
  - {image: drawn/person-1.png, pose: drawn/person-1.json, motion: drawn/dance-1.json, at: [0.22, 0.80], height: 0.67}
  - {image: drawn/person-2.png, pose: drawn/person-2.json, motion: drawn/dance-2.json, at: [0.80, 0.91], height: 0.69}
