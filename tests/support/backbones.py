"""Wan2.1 and Stable Diffusion at toy size with random weights, saved by diffusers itself."""

import string

import torch
from diffusers import (
    AutoencoderKL,
    AutoencoderKLWan,
    ControlNetModel,
    PNDMScheduler,
    StableDiffusionControlNetPipeline,
    UNet2DConditionModel,
    UniPCMultistepScheduler,
    WanImageToVideoPipeline,
    WanPipeline,
    WanTransformer3DModel,
    WanVACEPipeline,
    WanVACETransformer3DModel,
)
from transformers import (
    CLIPImageProcessor,
    CLIPTextConfig,
    CLIPTextModel,
    CLIPTokenizer,
    CLIPVisionConfig,
    CLIPVisionModelWithProjection,
    T5Tokenizer,
    UMT5Config,
    UMT5EncoderModel,
)


def write_backbone(folder, image_to_video, seed=0, **transformer):
    torch.manual_seed(seed)
    pieces = ("<pad>", "</s>", "<unk>", "▁", *string.ascii_letters)
    text = UMT5Config(vocab_size=len(pieces), d_model=16, d_kv=8, d_ff=16, num_layers=1, num_heads=2)
    statistics = {"latents_mean": (torch.randn(16) / 10).tolist(), "latents_std": (torch.rand(16) + 0.5).tolist()}
    parts = {
        "tokenizer": T5Tokenizer([(piece, -1.0) for piece in pieces], extra_ids=0),
        "text_encoder": UMT5EncoderModel(text),
        "vae": AutoencoderKLWan(base_dim=4, dim_mult=[1, 1, 1, 1], num_res_blocks=1, **statistics),
        "scheduler": UniPCMultistepScheduler(prediction_type="flow_prediction", use_flow_sigmas=True, flow_shift=3.0),
    }
    dit = {"num_layers": 2, "num_attention_heads": 2, "attention_head_dim": 12, "ffn_dim": 32, "text_dim": 16}
    if image_to_video:
        dit |= {"in_channels": 36, "image_dim": 8, "added_kv_proj_dim": 24}
        clip = CLIPVisionConfig(
            hidden_size=8, intermediate_size=8, num_hidden_layers=2, num_attention_heads=2, image_size=16, patch_size=4
        )
        parts["image_encoder"] = CLIPVisionModelWithProjection(clip)  # as in Wan's own repositories
        parts["image_processor"] = CLIPImageProcessor(size=16, crop_size=16)
    pipeline = WanImageToVideoPipeline if image_to_video else WanPipeline
    kind = WanTransformer3DModel
    if "vace_layers" in transformer:
        pipeline, kind = WanVACEPipeline, WanVACETransformer3DModel
    pipeline(transformer=kind(**dit | transformer), **parts).save_pretrained(folder)
    return folder


def write_stable_diffusion(folder, seed=0):
    """With its ControlNet in `controlnet/`."""
    torch.manual_seed(seed)
    tokenizer = CLIPTokenizer(model_max_length=8).train_new_from_iterator(["a red robot"], 300)
    text = CLIPTextConfig(
        vocab_size=len(tokenizer), hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=2,
        bos_token_id=tokenizer.bos_token_id, eos_token_id=tokenizer.eos_token_id,
    )  # fmt: skip
    small = {"norm_num_groups": 2, "layers_per_block": 1}
    unet = UNet2DConditionModel(
        sample_size=8, block_out_channels=(8, 8), cross_attention_dim=8, attention_head_dim=2, **small,
        down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"), up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
    )  # fmt: skip
    vae = AutoencoderKL(
        down_block_types=["DownEncoderBlock2D"] * 4, up_block_types=["UpDecoderBlock2D"] * 4,
        block_out_channels=[4] * 4, **small,
    )  # fmt: skip
    controlnet = ControlNetModel.from_unet(unet, conditioning_embedding_out_channels=(2, 2, 2, 2))
    for weight in controlnet.parameters():
        if weight.ndim == 4:
            torch.nn.init.kaiming_normal_(weight)
    scheduler = PNDMScheduler(1000, 0.00085, 0.012, "scaled_linear", skip_prk_steps=True, steps_offset=1)
    parts = vae, CLIPTextModel(text), tokenizer, unet, controlnet, scheduler
    StableDiffusionControlNetPipeline(*parts, None, None, requires_safety_checker=False).save_pretrained(folder)
    return folder
