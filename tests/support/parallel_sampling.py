"""Each rank saves what it samples with the others. A window has 45 tokens, which 2 and 4 do not divide."""

import sys
from pathlib import Path

import torch
from safetensors.torch import save_file

from codance.distributed.ranks import join_ranks
from codance.infer import CoDancePipeline

WAYS = {
    "plain": {},
    "guided": {"guidance_scale": 2},
    "fast": {"guidance_scale": 2, "num_inference_steps": 6, "fast": True},
    "keep": {"guidance_scale": 2, "background": "keep"},
}


def sample(pipeline, case, seed):
    pipeline.config = pipeline.preprocess.config = pipeline.config.model_copy(update={"drops_tokens": True})
    given = case / "reference.png", case / "poses.json", case / "mask.png"
    shape = {"height": 48, "width": 80, "output_type": "latent"}
    return {
        name: pipeline(*given, **shape, **options, generator=torch.Generator().manual_seed(seed)).frames.contiguous()
        for name, options in WAYS.items()
    }


if __name__ == "__main__":
    with join_ranks() as ranks:
        pipeline = CoDancePipeline.from_pretrained("nano-2", compile="compile" in sys.argv).enable_parallelism()
        save_file(sample(pipeline, Path(sys.argv[1]), ranks.rank), Path(sys.argv[2], f"{ranks.rank}.safetensors"))
