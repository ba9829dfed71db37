"""Save what was pretrained in the forms that codance loads.

    python train/nano/export.py runs/nano

It writes `backbone/`, in diffusers' format, and `start/`, an adapter that has the encoders and an untrained LoRA.
"""

from pathlib import Path

import torch
import typer
from backbone import ADAPTER_CONFIG, Pretraining
from decoder import tune_decoder
from diffusers import UniPCMultistepScheduler, WanPipeline, WanTransformer3DModel
from inflation import inflated

from codance.core.files import atomic, discard
from codance.data.synthetic.scenes import FPS
from codance.model.adapter import Adapter
from codance.model.network import CoDanceModel
from codance.train.config import TrainConfig
from codance.train.data.mixture import Mixture
from codance.train.inputs import Inputs
from codance.wan.backbone import Backbone


def save_backbone(model: Pretraining, work: Path) -> None:
    """Write `backbone/` in half precision, in diffusers' own classes, so that it loads without codance."""
    stock = WanTransformer3DModel.from_config(model.transformer.config)
    stock.load_state_dict(model.transformer.state_dict())
    scheduler = UniPCMultistepScheduler(prediction_type="flow_prediction", use_flow_sigmas=True, flow_shift=3.0)
    pipeline = WanPipeline(model.tokenizer, model.text_encoder, tune_decoder(work).for_video(), scheduler, stock)
    for part in (pipeline.vae, pipeline.text_encoder, pipeline.transformer):
        for parameter in part.parameters():
            parameter.data = parameter.data.half().contiguous()
    discard(work / "backbone")
    with atomic(work / "backbone") as unfinished:
        pipeline.save_pretrained(unfinished)


def save_start(model: Pretraining, config: TrainConfig, work: Path) -> None:
    """Write `start/`, the adapter that `codance train` goes on from."""
    backbone = Backbone(work / "backbone")
    start = CoDanceModel.load(backbone, config.model, torch.float32)
    assert start.pose_encoder and start.mask_encoder and start.reference_embedding
    start.pose_encoder.load_state_dict(inflated(model.pose_encoder.state_dict(), start.pose_encoder))
    start.mask_encoder.load_state_dict(model.mask_encoder.state_dict())
    start.reference_embedding.load_state_dict(model.reference_embedding.state_dict())
    weights = {key: weight.detach() for key, weight in start.trainable().items()}
    inputs = Inputs(backbone, {}, Mixture.of([], [], config.data), FPS, frames=0)
    Adapter(inputs.adapter_config(config, drops_tokens=True), weights).write(work / "start")


def main(work: Path) -> None:
    """Write both in the folder `work`, unless that has been done."""
    if (work / "start").exists():
        return
    config = TrainConfig.from_arguments([str(ADAPTER_CONFIG)])
    model = Pretraining(config.model)
    _step, weights, *_optimisers = torch.load(work / "transformer.pt", weights_only=True)
    model.load_state_dict(weights)
    save_backbone(model, work)
    save_start(model, config, work)


if __name__ == "__main__":
    typer.run(main)
