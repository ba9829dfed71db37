"""The first tab: a picture, its subjects, a dance, and who dances what."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import gradio as gr
import numpy as np

from codance.core.errors import CodanceError, ModelUnavailable
from codance.jobs.job import Job
from codance.jobs.lazy_pipeline import LazyPipeline
from codance.jobs.render import prepare_job, render_job
from codance.media.pictures import write_picture
from codance.media.video import is_video, stream_video, write_video
from codance.pose.files import write_poses
from codance.pose.keypoints import MissingFrameRate
from codance.pose.motion import read_motion
from codance.pose.preview import preview_poses
from codance.ui.example import write_example
from codance.ui.session import WITHOUT_MODELS, UiSession, required, usable_sound
from codance.ui.subjects import Choice

CLICK = "Click on each"
BOX = "Click two corners of a box"
LEAD = 0  # the value of "The lead" among the dancers, who are numbered from 1
ROWS = 12  # subjects past the last row follow the lead
FPS_LABEL = "Frames a second, for keypoints that record none"
NANO = "This is the small built-in model, which animates **only drawings**. Photographs need `codance ui --model ...`."


@dataclass(frozen=True)
class Dance:
    """A dance that has been read. Its dancers are numbered from 1."""

    keypoints: Path  # so that DWPose sees a video once
    sound: Path | None
    dancers: list[int]
    lead: int


class RoleRow(NamedTuple):
    """The components that say what one subject dances."""

    row: gr.Row
    dancer: gr.Dropdown
    mirror: gr.Checkbox
    delay: gr.Number


class AnimateTab:
    """The fields of an `animate` job, and their handlers. Each browser has its own `Choice` and `Dance`, as state."""

    def __init__(self, session: UiSession, lazy_pipeline: LazyPipeline) -> None:
        self.session = session
        self.lazy_pipeline = lazy_pipeline
        self.segment = lazy_pipeline.preprocessor.segmenter

    def lay_out(self, page: gr.Blocks) -> None:
        """Add the tab's components, filled with the example, and bind their events."""
        self.choice = gr.State()
        self.dance = gr.State()
        example_picture, example_mask, example_dance = write_example(self.session.temporary("example"))
        gr.Markdown(NANO, visible=self.lazy_pipeline.adapter.name == "nano")
        with gr.Row():
            with gr.Column():
                picture = gr.File(example_picture, label="1. A picture", height=120, elem_id="picture")
                canvas = gr.Image(
                    label="Subjects", show_label=False, interactive=False, format="png", buttons=[], elem_id="subjects"
                )
                way = gr.Radio([CLICK, BOX], value=CLICK, label="Choose who dances")
                with gr.Row():
                    everyone = gr.Button("Every person", size="sm", min_width=60)
                    undo = gr.Button("Undo", size="sm", min_width=60)
                    clear = gr.Button("Clear", size="sm", min_width=60)
                with gr.Accordion("Or use a mask", open=False):
                    mask = gr.File(example_mask, label="Subjects on black", height=120)
            with gr.Column():
                motion = gr.File(example_dance, label="2. A dance: a video, or keypoints", height=120, elem_id="dance")
                fps = gr.Number(None, label=FPS_LABEL, placeholder="Type it and press Enter", elem_id="rate")
                skeletons = gr.Video(
                    label="Dancers", show_label=False, interactive=False, autoplay=True, loop=True, elem_id="dancers"
                )
                self.rows = {number: _role_row(number) for number in range(1, ROWS + 1)}
            with gr.Column(elem_id="animation"):
                self.prompt = gr.Textbox(
                    label="3. Who dances, in words", placeholder="Optional: Three robots are dancing"
                )
                with gr.Row():
                    self.seed = gr.Number(0, label="Seed", precision=0)
                    self.fast = gr.Checkbox(label="Fast, but rougher")
                keeps = self.lazy_pipeline.adapter.config.sampling.background == "keep"
                self.keep = gr.Checkbox(keeps, label="Keep the background as it is")
                inputs = {self.choice, self.dance, self.prompt, self.seed, self.fast, self.keep}
                for role in self.rows.values():
                    inputs |= {role.dancer, role.mirror, role.delay}
                self.session.run_buttons(self.run, inputs, "Animate")

        on = self.session.on
        chosen = [self.choice, canvas]  # the outputs of whatever changes the subjects
        found = [self.dance, skeletons]  # and of whatever changes the dance
        # If a new dance is refused, the one before it must not be animated in its place.
        uploaded = on(motion.upload, lambda: (None, None), None, found, **WITHOUT_MODELS)
        changes = [
            on(page.load, self.open_with_mask, [picture, mask], chosen, **WITHOUT_MODELS),
            on(page.load, self.read_dance, [motion, fps], found, **WITHOUT_MODELS),
            on(picture.upload, lambda file: _showing(Choice.open(Path(file))), picture, chosen),
            on(mask.upload, self.open_with_mask, [picture, mask], chosen),
            on(uploaded.then, self.read_dance, [motion, fps], found),
            on(fps.submit, self.read_dance, [motion, fps], found),
            on(canvas.select, self.click, [self.choice, way], chosen),
            on(everyone.click, lambda old: _showing(_opened(old).every_person(self.segment)), self.choice, chosen),
            on(undo.click, lambda old: _showing(_opened(old).undone()), self.choice, chosen),
            on(clear.click, lambda old: _showing(_opened(old).cleared()), self.choice, chosen),
            on(picture.clear, lambda: (None, None, None), None, [*chosen, mask]),
            on(mask.clear, lambda old: _showing(old.cleared()) if old else (None, None), self.choice, chosen),
            on(motion.clear, lambda: (None, None), None, found),
        ]
        rows = [component for role in self.rows.values() for component in role]
        given = [self.choice, self.dance, *(role.dancer for role in self.rows.values())]
        for change in changes:
            on(change.then, self.show_rows, given, rows, show_progress="hidden", **WITHOUT_MODELS)

    def open_with_mask(self, picture: str | None, mask: str) -> tuple[Choice, np.ndarray]:
        """Choose the subjects that a mask file marks. Returns the choice and its preview."""
        return _showing(Choice.open(required(picture, "a picture")).from_mask(Path(mask), self.segment))

    def click(self, old: Choice | None, way: str, event: gr.SelectData) -> tuple[Choice, np.ndarray]:
        """Apply a click on the picture, where `way` is CLICK or BOX. Returns the new choice and its preview."""
        x, y = event.index
        return _showing(_opened(old).clicked(x, y, way == BOX, self.segment))

    def read_dance(
        self,
        file: str | None,
        given_fps: float | None = None,
        _: gr.Progress = gr.Progress(track_tqdm=True),  # noqa: B008
    ) -> tuple[Dance, str]:
        """Read the dance, and make a preview of its dancers. `given_fps` is that of keypoints which record none."""
        path = required(file, "a dance")
        fps = self.lazy_pipeline.adapter.config.fps
        if given_fps and not 1 <= given_fps <= 1000:
            raise CodanceError(f'"{FPS_LABEL}" must be from 1 to 1000')
        try:
            poses = read_motion(path, self.lazy_pipeline.preprocessor.estimator, fps, default_fps=given_fps or None)
        except MissingFrameRate as error:
            raise CodanceError(
                f'{path.name} has no frame rate. Type it under "{FPS_LABEL}", and press Enter'
            ) from error
        except ModelUnavailable as error:
            raise CodanceError(f"A video needs DWPose, which is downloaded once; keypoints do not ({error})") from error
        keypoints = self.session.temporary("dance.json")
        write_poses(keypoints, poses)
        video = (frame for _, frame in stream_video(path, fps)) if is_video(path) else None
        preview = self.session.temporary("dancers.mp4")
        write_video(preview, preview_poses(poses, video), fps, generated=False)
        sound = usable_sound(path)
        return Dance(keypoints, sound, poses.dancers, poses.lead().ids[0] + 1), str(preview)

    def show_rows(self, choice: Choice | None, dance: Dance | None, *followed: int) -> list:
        """Update the components of every `RoleRow`, in order. `followed` is each row's dancer so far.

        Only the chosen subjects' rows are shown. The others are reset, so that a new subject inherits nothing.
        """
        if dance:
            dancers = {f"The lead ({dance.lead})": LEAD} | {f"Dancer {number}": number for number in dance.dancers}
        else:
            dancers = {"The lead": LEAD}
        choices = list(dancers.items())
        subjects = choice.numbers if choice else []
        updates: list[Any] = []
        for subject, old_dancer in zip(self.rows, followed, strict=True):
            if subject in subjects:
                dancer = old_dancer if old_dancer in dancers.values() else LEAD
                updates += [gr.update(visible=True), gr.update(choices=choices, value=dancer), gr.skip(), gr.skip()]
            else:
                updates += [gr.update(visible=False), gr.update(choices=choices, value=LEAD), False, 0]
        return updates

    def run(self, given: dict[Any, Any], _: gr.Progress = gr.Progress(track_tqdm=True)) -> str:  # noqa: B008
        """Animate the picture, and return the path of the video to show. `given` maps each field to its value."""
        job = self._read_fields(given)
        prepared = prepare_job(job, self.lazy_pipeline.preprocessor)
        out = self.session.new_video("dance")
        pipeline = self.lazy_pipeline.load(prepared)
        with (
            pipeline.model.transformer.before_each_block(self.session.check_cancelled),
            self.session.cancellable(pipeline.vae.autoencoder.decoder),
        ):
            render_job(job, pipeline, prepared, out)
        return self.session.shown(out)

    def _read_fields(self, given: dict[Any, Any]) -> Job:
        """The job that the page describes, with the chosen subjects written to a mask file."""
        choice = _opened(given[self.choice])
        dance = given[self.dance]
        if not choice.numbers:
            raise CodanceError("Choose who dances first: click on each subject in the picture")
        if dance is None:
            raise CodanceError("Drop in a dance first")
        pixels, numbers_in_file = choice.as_file()
        mask = self.session.temporary("mask.png")
        write_picture(mask, pixels)

        roles = {subject: self.rows[shown] for shown, subject in numbers_in_file.items() if shown in self.rows}
        values = {
            "image": choice.file,
            "mask": mask,
            "motion": dance.keypoints,
            "sound": dance.sound,
            "prompt": (given[self.prompt] or "").strip() or None,
            "seed": given[self.seed] or 0,
            "fast": given[self.fast],
            "background": "keep" if given[self.keep] else "generate",
            "assign": {subject: given[role.dancer] for subject, role in roles.items() if given[role.dancer] != LEAD},
            "mirror": [subject for subject, role in roles.items() if given[role.mirror]],
            "delay": {subject: given[role.delay] for subject, role in roles.items() if given[role.delay]},
        }
        return Job.parse(values, "Options")


def _role_row(number: int) -> RoleRow:
    """Add the row of subject `number`, hidden."""
    with gr.Row(visible=False) as row:
        dancer = gr.Dropdown(
            [("The lead", LEAD)],
            value=LEAD,
            label=f"Subject {number} follows",
            filterable=False,
            interactive=True,
            scale=2,
            min_width=150,
        )
        mirror = gr.Checkbox(label="Mirrored", min_width=110)
        delay = gr.Number(0, label="Seconds late", min_width=110)
    return RoleRow(row, dancer, mirror, delay)


def _showing(choice: Choice) -> tuple[Choice, np.ndarray]:
    """A handler's outputs: the new state, and its picture, uint8 [H, W, 3]."""
    return choice, choice.preview()


def _opened(choice: Choice | None) -> Choice:
    if choice is None:
        raise CodanceError("Drop in a picture first")
    return choice
