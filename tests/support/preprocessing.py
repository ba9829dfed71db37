"""Running the preprocessor alone, with a pipeline's options as keywords."""

import torch

from codance.infer.options import VideoOptions
from codance.infer.preprocess import Preprocessor
from codance.model.adapter import Adapter
from codance.wan.backbone import Backbone


def nano_preprocessor(**models):
    preprocessor = Preprocessor(Adapter.read("nano").config, Backbone("nano").geometry, torch.device("cpu"), **models)

    def run(image, motion, mask=None, roles=None, reference_pose=None, **options):
        return preprocessor(image, motion, mask, VideoOptions.parse(options, "test"), roles, reference_pose)

    return run
