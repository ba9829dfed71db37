"""Each measure against the field's own code or a closed formula, and against damage that it claims to see."""

import contextlib
import io
from dataclasses import replace
from itertools import pairwise

import cv2
import lpips
import numpy as np
import pytest
import scipy.linalg
import timm
import torch
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from pytorch_fid import fid_score, inception
from skimage.metrics import peak_signal_noise_ratio, structural_similarity
from torch import nn

from codance.data.synthetic.dance import Dance
from codance.data.synthetic.scenes import draw_scene
from codance.evaluate.frechet import Moments, frechet_distance
from codance.evaluate.keypoints import mean_precision, score_keypoints
from codance.evaluate.networks import NETWORKS
from codance.evaluate.perceptual import Identity, Lpips
from codance.evaluate.pixels import score_pixels
from codance.evaluate.videos import Answer, Truth
from codance.media.canvas import Size

CPU = torch.device("cpu")


def draw(subjects=2, bystanders=1):
    rng = np.random.default_rng(4)
    return draw_scene(rng, Dance.random(rng, 8, 16), Size(64, 144), subjects, bystanders)


SCENE = draw()
TRUTH = Truth(SCENE.frames, SCENE.reference, SCENE.mask, SCENE.bystanders > 0, SCENE.poses, SCENE.reference_pose)
NOISE = np.random.default_rng(0).normal(size=SCENE.frames.shape)


def swapped(level):
    """The subjects trade colours, this far."""
    frames, (one, other) = SCENE.frames.astype(float), (figure.colour for figure in SCENE.figures[:2])
    for old, new in ((one, other), (other, one)):
        frames[np.abs(SCENE.frames - old).max(-1) < 2] += level / 3 * (new - old)
    return frames


def shuffled(level):
    count = 2 + 2 * level
    return [*range(count)[::-1], *range(count, 8)]


DAMAGE = {
    "blur": lambda level: [cv2.GaussianBlur(frame, (0, 0), level**1.5) for frame in SCENE.frames],
    "noise": lambda level: SCENE.frames + 5 * level**2 * NOISE,
    "shuffling": lambda level: SCENE.frames[shuffled(level)],
    "swapping": swapped,
}


def damaged(kind):
    return [Answer(SCENE.frames), *(Answer(np.clip(DAMAGE[kind](n), 0, 255).astype(np.uint8)) for n in (1, 2, 3))]


def rises(values):
    return all(earlier < later for earlier, later in pairwise(values))


def test_psnr_and_ssim_are_scikit_images_and_l1_is_discos():
    answer = damaged("noise")[2]
    (ours,), pairs = score_pixels(TRUTH, [answer]), list(zip(SCENE.frames, answer.frames, strict=True))
    greys = [[np.array(Image.fromarray(frame).convert("L")) for frame in pair] for pair in pairs]
    assert ours.case["psnr"] == pytest.approx(np.mean([peak_signal_noise_ratio(*pair) for pair in pairs]), abs=1e-4)
    assert ours.case["ssim"] == pytest.approx(np.mean([structural_similarity(*pair) for pair in greys]), abs=1e-4)
    assert ours.case["l1_disco"] == pytest.approx(np.abs(answer.frames.astype(int) - SCENE.frames).mean() / (64 * 144))


@pytest.mark.parametrize("kind", DAMAGE)
def test_pixel_metrics_worsen(kind):
    scores = score_pixels(TRUTH, damaged(kind))
    for name, sign in {"psnr": -1, "ssim": -1, "l1": 1, "error_ratio": 1}.items():
        assert rises(sign * each.case[name] for each in scores), name


def test_change_is_told_apart_by_where_it_is():
    def change(where):
        flipped = np.broadcast_to(np.where(where[..., None], SCENE.reference ^ 8, SCENE.reference), SCENE.frames.shape)
        (scores,) = score_pixels(TRUTH, [Answer(flipped)])
        return scores.case["background_change"], scores.case["bystander_change"]

    is_danced_on = (np.abs(SCENE.frames.astype(int) - SCENE.reference) > 50).any((0, 3)) | (SCENE.mask > 0)
    assert [change(where) for where in (TRUTH.bystanders, ~TRUTH.bystanders, is_danced_on)] == [(0, 8), (8, 0), (0, 0)]
    assert score_pixels(TRUTH, [Answer.held_still(TRUTH)])[0].case["error_ratio"] == 1


def test_keypoint_metrics_see_jitter_shuffling_and_a_wrong_count():
    def score(poses):
        return score_keypoints(TRUTH, Answer(SCENE.frames, poses), estimator=None)

    poses, shake = SCENE.poses, np.random.default_rng(0).normal(0, (1, 1, 0), SCENE.poses.joints.shape)
    perfect = score(replace(poses, joints=draw(3, 0).poses.joints[:, [1, 0]]))
    assert (perfect.case, perfect.subjects) == ({"count": 1, "keypoint_map": 1}, {"oks": {1: 1, 2: 1}})
    for worse in (lambda n: replace(poses, joints=poses.joints + n * shake), lambda n: poses[shuffled(n)]):
        scores = [score(worse(level)) for level in (1, 2, 3)]
        assert rises(-each.case["keypoint_map"] for each in scores) and rises(-s.subjects["oks"][1] for s in scores)
    alone = score(poses.track(1))
    assert (alone.case["count"], alone.subjects["oks"]) == (0, {1: 0, 2: 1})
    assert score(poses.join([poses, poses.track(0).moved(1, (0, -40))])).case["count"] == 0
    assert score(poses.join([poses, draw(3, 0).reference_pose.track(2)[[0] * 8]])).case["count"] == 1


@pytest.mark.parametrize("seed", range(5))
def test_keypoint_map_is_cocos(seed):
    rng, frames, truths, results = np.random.default_rng(seed), [], [], []
    for image in range(12):
        wanted = rng.uniform((0, 0, 0), (100, 200, 3), (rng.integers(4), 17, 3)).clip(max=(999, 999, 1))
        wanted[..., 2] = wanted[..., 2] > 0.5
        found = np.concatenate([wanted, wanted[:1]])[rng.random(len(wanted) + bool(len(wanted))) < 0.8]
        found += rng.normal(size=found.shape) * rng.uniform(0, 15, (len(found), 1, 1))
        found[..., 2] = rng.uniform(0.4, 1, (len(found), 1))
        frames.append((wanted, found))
        for person in wanted:
            area = np.ptp(person[person[:, 2] > 0, :2], axis=0).prod()
            known = {"area": area, "iscrowd": 0, "num_keypoints": 9, "bbox": [0, 0, 1, 1], "id": len(truths) + 1}
            truths.append({"image_id": image, "category_id": 1, "keypoints": person.ravel().tolist(), **known})
        results += [
            {"image_id": image, "category_id": 1, "keypoints": list(p.ravel()), "score": p[0, 2]} for p in found
        ]
    with contextlib.redirect_stdout(io.StringIO()):
        coco, images = COCO(), [{"id": image} for image in range(12)]
        coco.dataset = {"info": {}, "images": images, "annotations": truths, "categories": [{"id": 1}]}
        coco.createIndex()
        judge = COCOeval(coco, coco.loadRes(results), "keypoints")
        judge.evaluate(), judge.accumulate(), judge.summarize()
    assert 0.05 < judge.stats[0] < 0.95
    assert mean_precision(frames) == pytest.approx(judge.stats[0], abs=1e-9)


def distance(*features):
    moments = [Moments(), Moments()]
    for each, rows in zip(moments, features, strict=True):
        for part in np.array_split(rows, 3):
            each.add(part)
    return frechet_distance(*moments)


@pytest.mark.parametrize(("samples", "features"), [(500, 20), (7, 400)])
def test_the_frechet_distance_of_a_scaled_and_moved_copy_has_a_closed_form(samples, features):
    rng = np.random.default_rng(0)
    one = 100 + rng.normal(size=(samples, features)) @ rng.normal(size=(features, features))
    other = one.mean(0) + 3 * (one - one.mean(0)) + 2
    assert distance(one, other) == pytest.approx(4 * features + 4 * one.var(0, ddof=1).sum(), rel=1e-9)
    assert distance(one, one) == pytest.approx(0, abs=1e-6)


def test_the_frechet_distance_is_the_textbooks():
    one, other = np.random.default_rng(0).normal(size=(2, 300, 8)) @ np.random.default_rng(1).normal(size=(2, 8, 8))
    first, second = np.cov(one.T), np.cov(other.T)
    spread = np.trace(first + second - 2 * scipy.linalg.sqrtm(first @ second).real)
    assert distance(one, other) == pytest.approx(np.square(one.mean(0) - other.mean(0)).sum() + spread)


class Listener(nn.Linear):
    def __init__(self):
        super().__init__(1, 1)
        self.heard = []

    def forward(self, inputs):
        self.heard.append(inputs)
        return torch.zeros(1, len(inputs), 1)


@pytest.mark.parametrize(
    ("name", "side", "scaled"),
    [("fid_vid", 112, lambda x: x - [114.7748, 107.7354, 99.4750]), ("fvd", 224, lambda x: x / 127.5 - 1)],
)
def test_a_video_network_gets_every_clip_as_disco_resizes_it(name, side, scaled):
    frames, model = np.random.default_rng(0).integers(256, size=(19, 150, 300, 3), dtype=np.uint8), Listener()
    list(NETWORKS[name].describe(model, frames))
    planes = [[Image.fromarray(frame[..., c].astype("f")) for c in range(3)] for frame in frames]
    wanted = scaled(np.stack([np.dstack([p.resize((side, side), Image.BICUBIC) for p in each]) for each in planes]))
    clips = np.stack([wanted[start : start + 16] for start in range(4)])
    np.testing.assert_allclose(torch.cat(model.heard).movedim(1, -1), clips, atol=1e-4 * np.ptp(clips))


def test_inception_gets_frames_as_pytorch_fid_reads_them(tmp_path):
    Image.fromarray(SCENE.frames[0]).save(tmp_path / "frame.png")
    list(NETWORKS["fid"].describe(model := Listener(), SCENE.frames[:1]))
    theirs = fid_score.ImagePathDataset([tmp_path / "frame.png"], fid_score.TF.ToTensor())[0]
    torch.testing.assert_close(model.heard[0][0], theirs)


@pytest.mark.slow
@pytest.mark.parametrize("as_disco", [False, True])
def test_lpips_is_the_librarys_on_real_vgg_and_worsens(as_disco):
    metric, theirs = Lpips(CPU, as_disco), lpips.LPIPS(net="vgg", pnet_rand=True, verbose=False)
    vgg = timm.create_model("hf-hub:timm/vgg16.tv_in1k", pretrained=True).features
    for part in theirs.net.children():
        for number, layer in part.named_children():
            layer.load_state_dict(vgg[int(number)].state_dict())
    for kind in ["noise"] if as_disco else DAMAGE:
        answers = damaged(kind)
        values = [next(iter(each.case.values())) for each in metric(TRUTH, answers)]
        assert rises(values), kind
    videos = (torch.tensor(frames).movedim(-1, 1) / 255 for frames in (SCENE.frames, answers[-1].frames))
    assert values[-1] == pytest.approx(theirs(*videos, normalize=not as_disco).mean().item(), rel=1e-4)


@pytest.mark.slow
def test_identity_is_timms_dino_and_worsens():
    metric, crop = Identity(CPU), Image.fromarray(SCENE.reference[:, :64])
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(metric.model) | {"crop_pct": 1})
    torch.testing.assert_close(metric.embed([crop]), metric.model(transform(crop)[None]), atol=1e-4, rtol=0)
    for kind in ("blur", "noise", "swapping"):
        scores = metric(TRUTH, damaged(kind)[:: 3 if kind == "swapping" else 1])
        assert rises(-sum(each.subjects["identity"].values()) for each in scores), kind


def test_inception_is_pytorch_fids(monkeypatch):
    nets = []
    with monkeypatch.context() as patch:
        patch.setattr(inception, "load_state_dict_from_url", lambda *_, **__: None)
        patch.setattr(nn.Module, "load_state_dict", lambda net, _: nets.append(net))
        theirs = inception.InceptionV3().eval()
    frames = torch.rand(1, 3, 40, 60, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(
        NETWORKS["fid"].build(nets[0].state_dict()).eval()(frames), theirs(frames)[0].flatten(1), rtol=1e-6, atol=0
    )


def test_a_repeated_feature_counts_as_its_copies():
    features, repeated, copied = np.random.default_rng(0).normal(size=(3, 1, 4)), Moments(), Moments()
    for feature in features:
        repeated.add(feature, repeats=5)
        copied.add(feature.repeat(5, axis=0))
    np.testing.assert_allclose(repeated.scatter, copied.scatter)
