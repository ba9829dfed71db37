"""The first tab: a picture, its subjects, a dance, and who dances what."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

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

CLICK, BOX = "Click on each", "Click two corners of a box"
LEAD, ROWS = 0, 12  # subjects past the last row follow the lead
RATE = "Frames a second, for keypoints that record none"
NANO = "This is the small built-in model, which animates **only drawings**. Photographs need `codance ui --model ...`."


@dataclass(frozen=True)
class Dance:
    keypoints: Path  # so that DWPose sees a video once
    sound: Path | None
    dancers: list[int]
    lead: int


class AnimateTab:
    def __init__(self, session: UiSession, lazy_pipeline: LazyPipeline) -> None:
        self.session, self.lazy_pipeline, self.segment = session, lazy_pipeline, lazy_pipeline.preprocessor.segmenter

    def lay_out(self, page: gr.Blocks) -> None:
        on, self.choice, self.dance = self.session.on, gr.State(), gr.State()
        example = write_example(self.session.temporary("example"))
        gr.Markdown(NANO, visible=self.lazy_pipeline.adapter.name == "nano")
        with gr.Row():
            with gr.Column():
                picture = gr.File(example[0], label="1. A picture", height=120, elem_id="picture")
                canvas = gr.Image(
                    label="Subjects", show_label=False, interactive=False, format="png", buttons=[], elem_id="subjects"
                )
                way = gr.Radio([CLICK, BOX], value=CLICK, label="Choose who dances")
                with gr.Row():
                    everyone, undo, clear = (
                        gr.Button(text, size="sm", min_width=60) for text in ("Every person", "Undo", "Clear")
                    )
                with gr.Accordion("Or use a mask", open=False):
                    mask = gr.File(example[1], label="Subjects on black", height=120)
            with gr.Column():
                motion = gr.File(example[2], label="2. A dance: a video, or keypoints", height=120, elem_id="dance")
                rate = gr.Number(None, label=RATE, placeholder="Type it and press Enter", elem_id="rate")
                skeletons = gr.Video(
                    label="Dancers", show_label=False, interactive=False, autoplay=True, loop=True, elem_id="dancers"
                )
                self.rows = {number: _role_row(number) for number in range(1, ROWS + 1)}
            with gr.Column(elem_id="animation"):
                prompt = gr.Textbox(label="3. Who dances, in words", placeholder="Optional: Three robots are dancing")
                with gr.Row():
                    self.options = (
                        prompt,
                        gr.Number(0, label="Seed", precision=0),
                        gr.Checkbox(label="Fast, but rougher"),
                    )
                roles = {field for _, *fields in self.rows.values() for field in fields}
                self.session.run_buttons(self.run, {self.choice, self.dance, *self.options, *roles}, "Animate")

        chosen, found = [self.choice, canvas], [self.dance, skeletons]
        # If a new dance is refused, the one before it must not be animated in its place.
        uploaded = on(motion.upload, lambda: (None, None), None, found, **WITHOUT_MODELS)
        changes = [
            on(page.load, self.open_with_mask, [picture, mask], chosen, **WITHOUT_MODELS),
            on(page.load, self.read_dance, [motion, rate], found, **WITHOUT_MODELS),
            on(picture.upload, lambda file: _showing(Choice.open(Path(file))), picture, chosen),
            on(mask.upload, self.open_with_mask, [picture, mask], chosen),
            on(uploaded.then, self.read_dance, [motion, rate], found),
            on(rate.submit, self.read_dance, [motion, rate], found),
            on(canvas.select, self.click, [self.choice, way], chosen),
            on(everyone.click, lambda old: _showing(_opened(old).every_person(self.segment)), self.choice, chosen),
            on(undo.click, lambda old: _showing(_opened(old).undone()), self.choice, chosen),
            on(clear.click, lambda old: _showing(_opened(old).cleared()), self.choice, chosen),
            on(picture.clear, lambda: (None, None, None), None, [*chosen, mask]),
            on(mask.clear, lambda old: _showing(old.cleared()) if old else (None, None), self.choice, chosen),
            on(motion.clear, lambda: (None, None), None, found),
        ]
        rows = [each for row in self.rows.values() for each in row]
        given = [self.choice, self.dance, *(dancer for _, dancer, *_ in self.rows.values())]
        for change in changes:
            on(change.then, self.show_rows, given, rows, show_progress="hidden", **WITHOUT_MODELS)

    def open_with_mask(self, picture: str | None, mask: str) -> tuple:
        return _showing(Choice.open(required(picture, "a picture")).from_mask(Path(mask), self.segment))

    def click(self, old: Choice | None, way: str, event: gr.SelectData) -> tuple:
        return _showing(_opened(old).clicked(event.index[0], event.index[1], way == BOX, self.segment))

    def read_dance(
        self,
        file: str | None,
        rate: float | None = None,
        _: gr.Progress = gr.Progress(track_tqdm=True),  # noqa: B008
    ) -> tuple[Dance, str]:
        """Read the dance, and make a preview of its dancers. `rate` is that of keypoints which record none."""
        path, fps = required(file, "a dance"), self.lazy_pipeline.adapter.config.fps
        if rate and not 1 <= rate <= 1000:
            raise CodanceError(f'"{RATE}" must be from 1 to 1000')
        try:
            poses = read_motion(path, self.lazy_pipeline.preprocessor.estimator, fps, default_fps=rate or None)
        except MissingFrameRate as error:
            raise CodanceError(f'{path.name} has no frame rate. Type it under "{RATE}", and press Enter') from error
        except ModelUnavailable as error:
            raise CodanceError(f"A video needs DWPose, which is downloaded once; keypoints do not ({error})") from error
        write_poses(keypoints := self.session.temporary("dance.json"), poses)
        video = (frame for _, frame in stream_video(path, fps)) if is_video(path) else None
        write_video(preview := self.session.temporary("dancers.mp4"), preview_poses(poses, video), fps, generated=False)
        sound = usable_sound(path)
        return Dance(keypoints, sound, poses.dancers, poses.lead().ids[0] + 1), str(preview)

    def show_rows(self, choice: Choice | None, dance: Dance | None, *followed: int) -> list:
        """A subject that has gone leaves nothing for the next of its number."""
        dancers = (
            {f"The lead ({dance.lead})": LEAD} | {f"Dancer {n}": n for n in dance.dancers}
            if dance
            else {"The lead": LEAD}
        )
        subjects, updates = choice.numbers if choice else [], []
        for number, old in zip(self.rows, followed, strict=True):
            is_shown = number in subjects
            dancer = gr.update(
                choices=list(dancers.items()), value=old if is_shown and old in dancers.values() else LEAD
            )
            updates += [gr.update(visible=is_shown), dancer, *([gr.skip()] * 2 if is_shown else [False, 0])]
        return updates

    def run(self, given: dict[Any, Any], _: gr.Progress = gr.Progress(track_tqdm=True)) -> str:  # noqa: B008
        choice, dance = _opened(given[self.choice]), given[self.dance]
        if not choice.numbers:
            raise CodanceError("Choose who dances first: click on each subject in the picture")
        if dance is None:
            raise CodanceError("Drop in a dance first")
        pixels, numbers = choice.as_file()
        write_picture(mask := self.session.temporary("mask.png"), pixels)
        prompt, seed, fast = map(given.get, self.options)
        roles = {k: [given[each] for each in self.rows[n][1:]] for n, k in numbers.items() if n <= ROWS}
        job = Job.parse({
            "image": choice.file, "mask": mask, "motion": dance.keypoints, "sound": dance.sound,
            "prompt": (prompt or "").strip() or None, "seed": seed or 0, "fast": fast,
            "assign": {subject: dancer for subject, (dancer, _, _) in roles.items() if dancer != LEAD},
            "mirror": [subject for subject, (_, mirror, _) in roles.items() if mirror],
            "delay": {subject: delay for subject, (_, _, delay) in roles.items() if delay},
        }, "Options")  # fmt: skip
        prepared, out = prepare_job(job, self.lazy_pipeline.preprocessor), self.session.new_video("dance")
        pipeline = self.lazy_pipeline.load(prepared)
        with (
            pipeline.model.transformer.before_each_block(self.session.check_cancelled),
            self.session.cancellable(pipeline.vae.autoencoder.decoder),
        ):
            render_job(job, pipeline, prepared, out)
        return self.session.shown(out)


def _role_row(number: int) -> tuple[gr.Row, gr.Dropdown, gr.Checkbox, gr.Number]:
    with gr.Row(visible=False) as row:
        label, lead = f"Subject {number} follows", [("The lead", LEAD)]
        dancer = gr.Dropdown(lead, value=LEAD, label=label, filterable=False, interactive=True, scale=2, min_width=150)
        return (
            row,
            dancer,
            gr.Checkbox(label="Mirrored", min_width=110),
            gr.Number(0, label="Seconds late", min_width=110),
        )


def _showing(choice: Choice) -> tuple[Choice, np.ndarray]:
    return choice, choice.preview()


def _opened(choice: Choice | None) -> Choice:
    if choice is None:
        raise CodanceError("Drop in a picture first")
    return choice
