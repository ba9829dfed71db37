# For the real weights. Put your own pictures and dances beside a copy of this file.
model: stable-diffusion-v1-5/stable-diffusion-v1-5
controlnet: lllyasviel/control_v11p_sd15_openpose
background: beach.jpg
prompt: a man and a woman on a beach
people:
  - {image: man.jpg, motion: dance.mp4, at: [0.3, 0.9], height: 0.7}
  - {image: woman.jpg, motion: dance.mp4, at: [0.7, 0.92], height: 0.66, mirror: true}
sound: dance.mp4
