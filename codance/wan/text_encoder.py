"""Wan's frozen text encoder."""

from typing import Any

import torch
from diffusers.pipelines.wan.pipeline_wan import prompt_clean
from torch import Tensor, nn

from codance.core.errors import CodanceError
from codance.wan.backbone import TEXT_LENGTH, Backbone
from codance.wan.loading import load_encoder


class TextEncoder(nn.Module):
    """umT5 with its tokenizer. It never runs in float16, whose range its activations exceed."""

    def __init__(self, backbone: Backbone, dtype: torch.dtype, device: torch.device | str = "cpu") -> None:
        super().__init__()
        self.tokenizer = backbone.layout.tokenizer()
        if self.tokenizer.unk_token_id in self.tokenizer("a").input_ids:  # transformers loads one that has no words
            raise CodanceError(f"{backbone.name}: its tokenizer knows no words, so a file of it is missing")
        dtype = torch.bfloat16 if dtype == torch.float16 else dtype
        self.umt5: Any = load_encoder(backbone, "text_encoder", dtype, device)

    @torch.no_grad()
    def forward(self, prompt: str) -> Tensor:
        """Embed one prompt as [L, C_text], on the host. L is at most 512, and there is no padding."""
        tokens = self.tokenizer(prompt_clean(prompt), max_length=TEXT_LENGTH, truncation=True, return_tensors="pt")
        return self.umt5(tokens.input_ids.to(self.umt5.device)).last_hidden_state[0].cpu()
