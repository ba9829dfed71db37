"""The hub names of the models that are fetched by default."""

SAM = "facebook/sam2.1-hiera-tiny"
DETR = "facebook/detr-resnet-50"
DWPOSE = "yzd-v/DWPose"
UNIANIMATE_BACKBONE = "Wan-AI/Wan2.1-I2V-14B-720P-Diffusers"
VGG = "timm/vgg16.tv_in1k"  # torchvision's weights, which LPIPS was fitted on
DINO = "timm/vit_small_patch16_224.dino"
CONTROLNET = "lllyasviel/control_v11p_sd15_openpose"
LIKENESS = {"clip_i": "timm/vit_base_patch32_clip_224.openai", "dino": "timm/vit_base_patch16_224.dino"}
