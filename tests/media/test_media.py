import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageFilter

from codance import CodanceError, read_video
from codance.data.synthetic.dance import Dance
from codance.data.synthetic.scenes import draw_scene
from codance.media.canvas import Fit, Size, choose_canvas
from codance.media.masks import read_mask
from codance.media.pictures import read_picture
from codance.media.sound import has_sound
from codance.media.timing import at_rate, evenly_timed
from codance.media.video import write_video
from codance.pose.draw import draw_poses
from codance.pose.keypoints import Poses
from codance.pose.style import DrawingStyle

PATCHES = np.array([(220, 30, 30), (30, 200, 40), (30, 40, 220), (224, 172, 140)])
sizes = st.builds(Size, st.integers(200, 900), st.integers(200, 900))


def moments(weights):
    """The centre, as (x, y), and the spread along each axis."""
    points = np.indices(weights.shape)[::-1].reshape(2, -1) + 0.5
    weights = weights.ravel().astype(float)
    return np.average(points, 1, weights), np.diag(np.cov(points, aweights=weights)) ** 0.5


def check_registration(source, canvas, away):
    centre = np.array(source[::-1]) / 2 + away
    disc = np.hypot(*(np.indices(source)[::-1] + 0.5 - centre[:, None, None])) < 20
    joints = np.zeros((1, 1, 18, 3))
    joints[0, 0, 0] = (*moments(disc)[0], 1)
    fit = Fit(source, canvas)
    poses = Poses(joints, source, (0,)).fitted(fit)
    picture = fit.picture(np.dstack([disc] * 3).astype(np.uint8) * 255)
    skeleton = draw_poses(poses, DrawingStyle(min_radius=3))[0]
    # A mask's labels cannot be blended, so it may be half a pixel further off.
    for pixels, slack in ((picture[..., 0], 0.2), (skeleton[..., 0], 0.45), (fit.mask(disc.astype(np.uint8)), 0.7)):
        assert pixels.shape == canvas
        np.testing.assert_allclose(moments(pixels)[0], poses.joints[0, 0, 0, :2], atol=slack)
    _, (across, down) = moments(picture[..., 0])
    assert across / down == pytest.approx(1, abs=0.02), "a disc stays round"


@given(sizes, st.builds(Size, st.integers(300, 480), st.integers(300, 480)), st.floats(-25, 25), st.floats(-25, 25))
def test_picture_mask_and_poses_stay_registered(source, canvas, right, down):
    check_registration(source, canvas, (right, down))


def test_an_odd_sized_picture_is_cropped_and_not_stretched():
    source = Size(843, 481)
    assert choose_canvas(source, 480 * 832, 16) == (832, 480)
    check_registration(source, Size(832, 480), (200, -380))


@given(sizes)
def test_a_canvas_keeps_shape_and_area(source):
    canvas = choose_canvas(source, 480 * 832, 16)
    assert canvas.height % 16 == canvas.width % 16 == 0
    assert canvas.area == pytest.approx(480 * 832, rel=0.04)
    assert canvas.width / canvas.height == pytest.approx(source.width / source.height, rel=0.06)


@given(st.integers(1, 300), st.sampled_from([8, 12, 16, 23.976, 24, 25, 29.97, 30, 60]), st.sampled_from([8, 16, 24]))
def test_another_rate_keeps_the_duration_and_takes_the_nearest_frames(count, source, target):
    numbers = np.array(list(at_rate(evenly_timed(range(count), source), target)))
    assert abs(len(numbers) - count / source * target) <= 1
    assert np.abs(numbers / source - np.arange(len(numbers)) / target).max() <= 1 / source
    assert source != target or numbers.tolist() == list(range(count))


def frame_numbers(frames):
    """The test clips spell each frame's number in eight cells along the bottom."""
    height, width = frames.shape[1:3]
    cells = frames[:, height - 10, ((np.arange(8) + 0.5) * width / 8).astype(int), 0] > 127
    return (cells @ 2 ** np.arange(8)).tolist()


@pytest.mark.parametrize(
    "name",
    ["base.mp4", "av1.mp4", "bt601.mp4", "bt709.mp4", "hevc10.mp4", "odd444.mp4", "rot90.mp4", "vp9.webm",
     "vfr.mp4", "editlist.mp4", "anim.gif"],
)  # fmt: skip
def test_video_reads_as_a_player_shows_it(footage, name):
    frames = read_video(footage / "codecs" / name).frames
    assert frame_numbers(frames) == list(range(6 if name == "editlist.mp4" else 0, 60))
    colours = frames[0, 10, ((np.arange(4) + 0.5) * frames.shape[2] / 4).astype(int)]
    assert np.abs(colours - PATCHES).max() <= (45 if name == "anim.gif" else 4)  # a GIF has its own palette


def test_a_variable_rate_is_resampled_by_time(footage):
    numbers = frame_numbers(read_video(footage / "codecs/vfr.mp4", fps=10).frames)
    assert numbers[:39] == [*range(0, 30, 3), *range(30, 59)]


def test_a_video_that_is_cut_off_is_refused(footage):
    with pytest.raises(CodanceError, match=r"trunc_faststart\.mp4: damaged"):
        read_video(footage / "codecs/trunc_faststart.mp4")


def test_written_video_is_plain_h264_and_keeps_its_colours(tmp_path):
    frames = np.broadcast_to(PATCHES[:, None, None], (4, 33, 47, 3)).astype(np.uint8)
    write_video(tmp_path / "a:b.mp4", frames, 16)
    with av.open(tmp_path / "a:b.mp4") as file:
        codec = file.streams.video[0].codec_context
        assert (codec.name, codec.pix_fmt, codec.height, codec.width) == ("h264", "yuv420p", 34, 48)
    video = read_video(tmp_path / "a:b.mp4")
    assert video.fps == 16
    assert np.abs(video.frames[:, 16, 16] - PATCHES).max() <= 3


def test_the_same_frames_give_the_same_file(tmp_path):
    rng = np.random.default_rng(0)
    frames = draw_scene(rng, Dance.random(rng, 11, 16), Size(48, 32), subjects=1).frames
    for number in range(30):
        write_video(tmp_path / f"{number}.mp4", frames, 16)
    assert len({file.read_bytes() for file in tmp_path.iterdir()}) == 1


def test_a_phones_picture_is_upright(tmp_path):
    upright = np.random.default_rng(0).integers(256, size=(6, 4, 3), dtype=np.uint8)
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(upright)).save(tmp_path / "phone.png", exif=exif)
    np.testing.assert_array_equal(read_picture(tmp_path / "phone.png"), upright)


def test_transparency_is_white_and_deep_grey_is_scaled():
    assert read_picture(Image.new("RGBA", (2, 2), (9, 9, 9, 0))).min() == 255
    assert (read_picture(Image.fromarray(np.full((2, 2), 0x8000, np.uint16))) == 128).all()


LABELS = np.zeros((48, 64), np.uint8)
LABELS[8:40, 8:24], LABELS[8:40, 40:56] = 1, 2
WHITE = Image.fromarray((LABELS > 0).astype(np.uint8) * 255)


@pytest.mark.parametrize(
    ("name", "image", "expected"),
    [
        ("labels.png", Image.fromarray(LABELS), LABELS),
        ("deep.png", Image.fromarray(LABELS.astype(np.uint16)), LABELS),
        ("colours.png", Image.fromarray(np.array([(0, 0, 0), (0, 128, 0), (128, 0, 0)], np.uint8)[LABELS]), LABELS),
        ("white.png", WHITE, LABELS > 0),
        ("one-bit.png", WHITE.convert("1"), LABELS > 0),
        ("lossy.jpg", WHITE, LABELS > 0),
        ("soft.png", WHITE.filter(ImageFilter.GaussianBlur(0.5)), LABELS > 0),
        ("cut-out.png", Image.merge("LA", [WHITE.point(lambda _: 0), WHITE]), LABELS > 0),
    ],
)
def test_masks_as_editors_save_them(tmp_path, name, image, expected):
    image.save(tmp_path / name)
    np.testing.assert_array_equal(read_mask(tmp_path / name), expected)


def samples_of(file):
    with av.open(file) as opened:
        frames = list(opened.decode(audio=0))
    return np.concatenate([frame.to_ndarray()[0] for frame in frames]), frames[0].sample_rate


@pytest.mark.parametrize("late", [0, 0.5])
def test_sound_stays_in_time_and_ends_with_the_pictures(tmp_path, late):
    seconds = np.arange(3 * 22050) / 22050
    beep = np.sin(2765 * seconds) * (abs(seconds - 1.1) < 0.1) * 20000
    with av.open(tmp_path / "phone.mkv", "w") as file:
        video, sound = (
            file.add_stream("ffv1", 1, width=16, height=16),
            file.add_stream("pcm_s16le", 22050, layout="mono"),
        )
        file.mux([*video.encode(av.VideoFrame(16, 16)), *video.encode()])
        frame = av.AudioFrame.from_ndarray(beep[None].astype(np.int16), layout="mono")
        frame.sample_rate, frame.pts = 22050, int(late * 22050)
        file.mux([*sound.encode(frame), *sound.encode()])
    write_video(tmp_path / "out.mp4", np.zeros((32, 16, 16, 3), np.uint8), 16, sound=tmp_path / "phone.mkv")
    samples, rate = samples_of(tmp_path / "out.mp4")
    assert np.argmax(abs(samples) > 0.2) / rate == pytest.approx(1 + late, abs=0.01)
    assert len(samples) / rate == pytest.approx(2, abs=0.03)


def test_real_sound_is_kept_and_a_silent_clip_gives_none(footage, tmp_path):
    black = np.zeros((48, 16, 16, 3), np.uint8)
    write_video(tmp_path / "out.mp4", black, 16, sound=(clip := footage / "clips/solo_rooftop.mp4"))
    ours, theirs = (
        abs(s[: 3 * rate]).reshape(60, -1).mean(1) for s, rate in map(samples_of, (tmp_path / "out.mp4", clip))
    )
    assert np.corrcoef(ours, theirs)[0, 1] > 0.98
    write_video(tmp_path / "out.mp4", black, 16, sound=footage / "clips/solo_yellow_sweater.mp4")
    assert not has_sound(tmp_path / "out.mp4")
