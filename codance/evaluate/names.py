"""Every metric, by the name that it has in metrics.json."""

from typing import NamedTuple

from codance.core.errors import CodanceError


class Metric(NamedTuple):
    """How a metric is shown in the table and the report."""

    title: str
    is_higher_better: bool
    form: str  # the format spec of its values
    meaning: str


METRICS = {
    "lpips": Metric("LPIPS", False, ".3f", "VGG, on frames of at most 256 pixels on the short side"),
    "lpips_disco": Metric("LPIPS (DisCo)", False, ".3f", "VGG at full size, fed 0 to 1 where it expects -1 to 1"),
    "psnr": Metric("PSNR", True, ".2f", "in decibels, and 100 for an identical video"),
    "ssim": Metric("SSIM", True, ".3f", "of grey frames, with scikit-image's defaults"),
    "l1": Metric("L1", False, ".2f", "the mean absolute error, on 0 to 255"),
    "l1_disco": Metric("L1 (DisCo)", False, ".2e", "L1, divided again by height times width"),
    "fid": Metric("FID", False, ".2f", "the Fréchet distance of frames, by pytorch-fid's Inception"),
    "fid_vid": Metric("FID-VID", False, ".2f", "the Fréchet distance of 16-frame clips, by a Kinetics 3D ResNet-50"),
    "fvd": Metric("FVD", False, ".2f", "the Fréchet distance of 16-frame clips, by I3D's logits"),
    "error_ratio": Metric("Error ratio", False, ".3f", "the squared error, over that of holding the reference still"),
    "identity": Metric("Identity", True, ".3f", "DINO's cosine between a subject in the result and in the reference"),
    "oks": Metric("OKS", True, ".3f", "how closely each subject follows its skeleton"),
    "keypoint_map": Metric("Keypoint mAP", True, ".3f", "COCO's, within each case"),
    "clip_i": Metric("CLIP-I", True, ".3f", "CLIP ViT-B/32's cosine between each frame and the reference"),
    "dino": Metric("DINO", True, ".3f", "the same, by DINO ViT-B/16"),
    "h": Metric("H", True, ".3f", "the harmonic mean of DINO and keypoint mAP"),
    "count": Metric("Count", True, ".3f", "the fraction of frames with the right number of subjects"),
    "background_change": Metric("Background change", False, ".2f", "from the reference, where the truth stays still"),
    "bystander_change": Metric("Bystander change", False, ".2f", "the same, on the bystanders"),
}
# Names that stand for several metrics. `h` is computed from the other two in its list.
TABLES = {
    "paper": ["lpips_disco", "psnr", "ssim", "l1_disco", "fid", "fid_vid", "fvd"],
    "zero_shot": ["clip_i", "dino", "keypoint_map", "h"],
    "h": ["dino", "keypoint_map", "h"],
}
ON_REQUEST = ("lpips_disco", "clip_i", "dino", "h")  # not computed by default


def choose_metrics(text: str | None) -> list[str]:
    """Return the metrics that the text of `--metrics` names, in the table's order. None gives the default set."""
    if text is None:
        return [name for name in METRICS if name not in ON_REQUEST]
    words = text.lower().replace("-", "_").replace(",", " ").split()
    asked = {name for word in words for name in TABLES.get(word, [word])}
    if not asked or asked - METRICS.keys():
        raise CodanceError(f"--metrics {text}: expected paper, zero-shot, or some of {', '.join(METRICS)}")
    return [name for name in METRICS if name in asked]
