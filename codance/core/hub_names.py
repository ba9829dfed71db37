"""The hub names of the models that are fetched by default."""

SAM = "facebook/sam2.1-hiera-tiny"
DETR = "facebook/detr-resnet-50"
DWPOSE = "yzd-v/DWPose"
UNIANIMATE_BACKBONE = "Wan-AI/Wan2.1-I2V-14B-720P-Diffusers"
VACE = {"vace-1.3b": "Wan-AI/Wan2.1-VACE-1.3B-diffusers", "vace-14b": "Wan-AI/Wan2.1-VACE-14B-diffusers"}
WAN = (
    "Wan-AI/Wan2.1-T2V-1.3B-Diffusers",
    "Wan-AI/Wan2.1-T2V-14B-Diffusers",
    "Wan-AI/Wan2.1-I2V-14B-480P-Diffusers",
    UNIANIMATE_BACKBONE,
    *VACE.values(),
)  # all under Apache-2.0
DISTILLATION_LORAS = "lightx2v/Wan2.1-Distill-Loras"
UMT5 = "google/umt5-xxl"  # only its tokenizer is fetched, for a backbone in ComfyUI's files
VGG = "timm/vgg16.tv_in1k"  # torchvision's weights, which LPIPS was fitted on
DINO = "timm/vit_small_patch16_224.dino"
CONTROLNET = "lllyasviel/control_v11p_sd15_openpose"
LIKENESS = {"clip_i": "timm/vit_base_patch32_clip_224.openai", "dino": "timm/vit_base_patch16_224.dino"}

# A name under one of these owners is the hub's even if a local folder has the owner's name, as downloads often do.
OWNERS = {"Wan-AI", "facebook", "yzd-v", "google", "timm", "lightx2v", "lllyasviel", "stable-diffusion-v1-5"}
