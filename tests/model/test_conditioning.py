"""A condition that is wrong, or of an unknown kind, fails loudly."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch
from support.mannequins import dance

from codance.media.canvas import Size
from codance.model.conditioning import Conditioner, Conditioning
from codance.model.config import ModelConfig
from codance.wan.backbone import Geometry
from codance.wan.vae import Reference

CONDITIONER = Conditioner(ModelConfig(), Geometry(4, 8, 16, (1, 2, 2))).eval()
POSES = dance(1).moved(0.04, (0, 0), Size(32, 48))
GOOD = {
    "text": torch.ones(3, 8),
    "reference": Reference(torch.ones(16, 1, 4, 6), torch.ones(0)),
    "poses": POSES[:5],
    "mask": np.ones((32, 48), np.uint8),
}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"drop": ["poses"]}, "cannot drop"),
        ({"text": torch.ones(600, 8)}, "up to 512"),
        ({"poses": POSES[:6]}, "whole latent frames"),
        ({"mask": np.ones((1, 48))}, "the mask has the shape"),
        ({"reference": Reference(torch.ones(16, 1, 1, 1), torch.ones(0))}, "latent grid"),
    ],
)
def test_a_mistake_is_named(change, cause):
    with pytest.raises(ValueError, match=cause):
        CONDITIONER(**GOOD | change)


def test_a_new_field_is_collated_by_its_value_or_refused():
    @dataclass(frozen=True)
    class WithDepth(Conditioning):
        depth: object = None

    fields = vars(CONDITIONER(**GOOD))
    assert WithDepth.collate([WithDepth(**fields, depth=torch.ones(1, 3))] * 2).depth.shape == (2, 3)
    with pytest.raises(TypeError, match="cannot collate a float"):
        WithDepth.collate([WithDepth(**fields, depth=0.5)] * 2)
