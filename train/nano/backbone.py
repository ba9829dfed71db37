"""Pretrain nano's DiT, text encoder and condition encoders on drawn dancers, with all their weights.

    torchrun --nproc-per-node 2 train/nano/backbone.py runs/nano

Running it again carries on where it stopped. B is the batch.
"""

import string
from pathlib import Path

import numpy as np
import torch
import typer
from batches import Batch, draw_batch
from einops import rearrange
from fitting import fit
from inflation import deflate
from scenes import FILES, Scenes
from torch import Tensor, nn
from transformers import T5Tokenizer, UMT5Config, UMT5EncoderModel
from vae import LATENT_CHANNELS

from codance.data.synthetic.dance import ACTIONS
from codance.data.synthetic.figures import COLOURS, KINDS
from codance.model.config import ModelConfig
from codance.model.encoders import MaskEncoder, PoseEncoder, zero_init
from codance.model.flow import TIMESTEPS, add_noise, shift_sigmas
from codance.subjects.prompt import NUMBERS
from codance.train.config import TrainConfig
from codance.wan.backbone import Geometry
from codance.wan.dit import WanDiT
from codance.wan.speed.optimize import Optimizations, optimize

STEPS, LR = 6000, 3e-3
ADAPTER_CONFIG = Path(__file__).with_name("adapter.yaml")  # it has the encoders' sizes
GEOMETRY = Geometry(time_stride=1, space_stride=8, latent_channels=LATENT_CHANNELS, patch=(1, 2, 2))
TRAINING_SHIFT = 20.0  # only near pure noise must a pose be drawn, and not merely cleaned up
PROMPT_TOKENS = 8
PROBED_BLOCKS = {"limbs": 0, "is_subject": 3, "place": 3, "turns": 3, "joints": 4}  # each reads this block's input
PROBE_GAIN = 2  # so that a probe that starts at zero soon reaches its targets
PROBE_WEIGHTS = (0.5, 0.15)  # at the first step and at the last


def build_tokenizer() -> T5Tokenizer:
    """Build a tokenizer with the words of the drawn scenes' prompts, and single letters for anything else."""
    words = [*NUMBERS, *map(str.lower, NUMBERS), *COLOURS, *KINDS, *KINDS.values(), "character", "characters", "The"]
    pieces = [f"▁{word}" for word in (*words, *ACTIONS, "is", "are", "dancing", "")] + list(string.ascii_letters + ",.")
    return T5Tokenizer([(piece, -1.0) for piece in ("<pad>", "</s>", "<unk>", *pieces)], extra_ids=0)


class Pretraining(nn.Module):
    """All that is pretrained. The encoders have `CoDanceModel`'s names, and the pose encoder is deflated.

    The probes are then thrown away. They read from the middle blocks what a token must know in order to draw, which
    the flow loss alone would take far longer to teach.
    """

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.tokenizer = build_tokenizer()
        text_sizes = {"d_model": 32, "d_kv": 16, "d_ff": 64, "num_layers": 1, "num_heads": 2}
        self.text_encoder = UMT5EncoderModel(UMT5Config(vocab_size=len(self.tokenizer), dropout_rate=0, **text_sizes))
        self.transformer = WanDiT(
            num_layers=6, num_attention_heads=4, attention_head_dim=64, ffn_dim=768,
            in_channels=LATENT_CHANNELS, out_channels=LATENT_CHANNELS, text_dim=32, freq_dim=64,
        )  # fmt: skip
        optimize(self.transformer, Optimizations(compile=True))
        width = self.transformer.proj_out.in_features
        self.pose_encoder = PoseEncoder(config, GEOMETRY, width)
        deflate(self.pose_encoder)
        for layer in self.pose_encoder.layers:
            if isinstance(layer, nn.Conv3d):
                nn.init.kaiming_normal_(layer.weight)
        self.pose_encoder.projection.reset_parameters()
        self.mask_encoder = MaskEncoder(config, GEOMETRY)
        self.reference_embedding = nn.Conv3d(LATENT_CHANNELS, width, GEOMETRY.patch, GEOMETRY.patch, bias=False)
        self.probes = nn.ModuleDict(
            {
                name: nn.Sequential(nn.LayerNorm(width), zero_init(nn.Linear(width, size)))
                for name, size in Batch.TARGET_SIZES.items()
            }
        )

    def forward(self, batch: Batch, probe_weight: float) -> dict[str, Tensor]:
        """The terms of the loss."""
        count = len(batch.latents)
        sigmas = shift_sigmas((torch.randperm(count) + torch.rand(count)) / count, TRAINING_SHIFT)
        noise = torch.randn_like(batch.latents)
        mask = self.mask_encoder(batch.mask) * rearrange(batch.has_mask, "b -> b 1 1 1 1")
        embeddings = [
            self.pose_encoder.projection(self.pose_encoder(batch.skeletons)),
            self.reference_embedding(batch.reference),
        ]
        inputs = add_noise(batch.latents, noise, sigmas) + mask
        block_inputs: list[Tensor] = []
        with self.transformer.before_each_block(block_inputs.append):
            velocity = self.transformer(
                inputs, TIMESTEPS * sigmas, self._text(batch.prompts), extra_embeddings=embeddings, kept=batch.kept
            )
        error = rearrange(
            velocity.float() - (noise - batch.latents), "b c f (h i) (w j) -> b (f h w) (c i j)", i=2, j=2
        )
        losses = {
            "flow": (error.take_along_dim(batch.kept[..., None], dim=1).square().mean(-1) * batch.emphasis).mean()
        }

        for name, (target, weights) in batch.targets.items():
            prediction = self.probes[name](block_inputs[PROBED_BLOCKS[name]]).float() * PROBE_GAIN
            distance = nn.functional.smooth_l1_loss(prediction, target, reduction="none", beta=0.05)
            weights = weights.expand_as(distance)
            losses[name] = probe_weight * (distance * weights).sum() / weights.sum().clamp(min=1)
        return losses

    def _text(self, prompts: list[str]) -> Tensor:
        """[B, 8, C_text], padded with zeros. The DiT takes the last token to stand for all of Wan's padding."""
        tokens = self.tokenizer(prompts, padding="max_length", max_length=PROMPT_TOKENS, return_tensors="pt")
        return self.text_encoder(**tokens).last_hidden_state * tokens.attention_mask[..., None]


def main(work: Path) -> None:
    """Pretrain in the folder `work`, on the scenes there."""
    config = TrainConfig.from_arguments([str(ADAPTER_CONFIG)])
    scenes = {layout: Scenes.read(work, layout) for layout in FILES}
    torch.manual_seed(0)
    torch.set_float32_matmul_precision("medium")  # attention's products take bfloat16 inputs, and keep float32 logits
    model = Pretraining(config.model)

    def loss(rng: np.random.Generator, progress: float) -> dict[str, Tensor]:
        batch = draw_batch(scenes, config.model.drawing, rng, progress)
        return model(batch, probe_weight=float(np.interp(progress, (0, 1), PROBE_WEIGHTS)))

    torch.distributed.init_process_group("gloo")
    fit(model, loss, STEPS, LR, work / "transformer.pt")
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    typer.run(main)
