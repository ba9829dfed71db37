"""Wan's frozen text encoder."""

import torch
from diffusers.pipelines.wan.pipeline_wan import prompt_clean
from torch import Tensor, nn
from transformers import AutoTokenizer, UMT5EncoderModel

from codance.wan.backbone import TEXT_LENGTH, Backbone


class TextEncoder(nn.Module):
    """umT5 with its tokenizer."""

    def __init__(self, backbone: Backbone, dtype: torch.dtype) -> None:
        super().__init__()
        self.tokenizer = backbone.load(AutoTokenizer, "tokenizer")
        self.umt5 = backbone.load_model(UMT5EncoderModel, "text_encoder", dtype)

    @torch.no_grad()
    def forward(self, prompt: str) -> Tensor:
        """Embed one prompt as [L, C_text], on the host. L is at most 512, and there is no padding."""
        tokens = self.tokenizer(prompt_clean(prompt), max_length=TEXT_LENGTH, truncation=True, return_tensors="pt")
        return self.umt5(tokens.input_ids.to(self.umt5.device)).last_hidden_state[0].cpu()
