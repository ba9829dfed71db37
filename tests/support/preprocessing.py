"""Running the preprocessor alone, with a pipeline's options as keywords."""

from codance.infer.options import VideoOptions
from codance.infer.preprocess import Preprocessor
from codance.model.adapter import Adapter
from codance.wan.backbone import Backbone


def nano_preprocessor(**models):
    """nano-2 has Wan's strides, and by default leaves a skeleton where it is."""
    config, geometry = Adapter.read("nano-2").config, Backbone("nano-2").geometry
    preprocessor = Preprocessor(config, geometry, **models)

    def run(image, motion, mask=None, roles=None, reference_pose=None, **options):
        return preprocessor(image, motion, mask, VideoOptions.parse(options, "test"), roles, reference_pose)

    return run
