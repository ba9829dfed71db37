"""Running the DiT on some of the tokens."""

import numpy as np
import pytest
import torch
from diffusers import WanTransformer3DModel
from einops import rearrange
from support.mannequins import Mannequin, as_poses

from codance.media.canvas import Size
from codance.model.conditioning import Conditioner, Region
from codance.model.config import ModelConfig, UnbindConfig
from codance.model.network import CoDanceModel
from codance.model.tokens import choose_tokens, latent_grid, needed_tokens, token_budget
from codance.subjects.region import motion_region
from codance.wan.backbone import Backbone, Geometry
from codance.wan.dit import WanDiT
from codance.wan.speed.optimize import Optimizations, optimize
from codance.wan.vae import Reference

GEOMETRY, SIZE, SUBJECT = Geometry(4, 8, 16, (1, 2, 2)), Size(128, 256), Mannequin(100, 60 + 115j)
POSES, MASK = as_poses(np.stack([SUBJECT.joints()] * 5), SIZE), SUBJECT.mask(SIZE)
CELLS = motion_region(MASK, POSES, latent_grid(GEOMETRY))


def test_with_every_token_kept_outputs_and_gradients_are_those_of_whole_frames(backbone):
    torch.manual_seed(0)
    wan = Backbone(backbone)
    model = CoDanceModel.load(wan, ModelConfig(encoder_channels=2), torch.float32)
    optimize(model.transformer, Optimizations(checkpointing=True))
    for weight in model.trainable().values():
        weight.data += torch.randn(weight.shape) / 10
    config = wan.transformer_config
    reference = Reference(torch.randn(wan.reference_shape(5, SIZE)), torch.randn(257, config["image_dim"] or 0))
    text, noisy = torch.randn(3, config["text_dim"]), torch.randn(1, *wan.geometry.latent_shape(5, SIZE))

    def run(region):
        given = Conditioner(ModelConfig(), wan.geometry).eval()(text, reference, POSES, MASK, region=region)
        output = model(noisy, torch.tensor([700.0]), given)
        return given, output, torch.autograd.grad(output.square().mean(), list(model.trainable().values()))

    (whole, *expected), (given, *found) = run(None), run(Region(CELLS, 10**6))
    assert (whole.kept_tokens.shape, given.kept_tokens.shape) == ((1, 0), (1, 256))
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=0)
    given, output, _ = run(Region(CELLS, 128))
    assert torch.equal(output.ne(0).any(dim=1, keepdim=True), given.is_kept) and given.is_kept.sum() == 4 * 128


@torch.no_grad()
def test_kept_tokens_are_stock_diffusers_on_a_crop_since_positions_are_relative(t2v):
    stock, ours = (kind.from_pretrained(t2v / "transformer") for kind in (WanTransformer3DModel, WanDiT))
    optimize(ours, Optimizations())
    torch.manual_seed(0)
    latents, timesteps = torch.randn(2, 16, 2, 8, 12), torch.tensor([30.0, 900.0])
    text, numbers = (
        torch.randn(2, 512, stock.config.text_dim),
        rearrange(torch.arange(48), "(t h w) -> t h w", t=2, h=4),
    )
    kept = torch.stack([numbers[:, 1:3, 2:5].flatten(), numbers[:, 2:4, 0:3].flatten()])
    found = ours(latents, timesteps, text, kept=kept)

    def crops(video):
        return torch.stack([video[0, ..., 2:6, 4:10], video[1, ..., 4:8, 0:6]])

    torch.testing.assert_close(crops(found), stock(crops(latents), timesteps, text).sample, atol=1e-5, rtol=0)


@pytest.mark.parametrize("seed", range(20))
def test_an_unbound_skeletons_tokens_are_kept_within_the_budget(seed):
    conditioner = Conditioner(ModelConfig(), GEOMETRY, UnbindConfig(probability=1)).train()
    own = needed_tokens(CELLS, POSES, GEOMETRY)
    budget, reference = int(own.sum()) + 4 * seed, Reference(torch.ones(16, 1, 16, 32), torch.ones(0))
    rng = np.random.default_rng(seed)
    given = conditioner(torch.ones(3, 8), reference, POSES, MASK, rng=rng, region=Region(CELLS, budget))
    is_kept = given.is_kept[0, 0].numpy()
    assert given.kept_tokens.unique().numel() == budget and is_kept[CELLS].all()
    rows, columns = np.nonzero(given.skeletons[0, 0].any(dim=-1).numpy())
    for down, right in given.shifts[0]:
        assert is_kept[0, (rows // 8 + down).clip(0, 15), (columns // 8 + right).clip(0, 31)].mean() > 0.9


def test_budgets_are_few_and_filled_with_the_nearest_tokens():
    budgets = [token_budget(needed, 32760) for needed in range(1, 32761)]
    assert len(set(budgets)) == 32 and all(0 <= budget - needed < 1024 for needed, budget in enumerate(budgets, 1))
    needed = np.arange(9).reshape(1, 1, 9) == 4
    assert choose_tokens(needed, 3).tolist() == [3, 4, 5]
    with pytest.raises(ValueError, match="over the budget"):
        choose_tokens(~needed, 3)
