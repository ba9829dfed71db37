"""The second tab: people from their own pictures, placed on a background, by MultiDance-Zero."""

import shutil
from functools import partial
from pathlib import Path
from typing import Any

import gradio as gr

from codance.core.fingerprint import fingerprint
from codance.core.ownership import OutputFolder
from codance.distributed.ranks import Ranks
from codance.infer import MultiDanceZeroPipeline, Scene, ZeroShotSettings
from codance.train.config import PRESETS
from codance.ui.session import AT_ONCE, UiSession, required, usable_sound
from codance.zero_shot.job import frames_folder, is_derived_picture, prepare_scene, render_video
from codance.zero_shot.scene import Person

EXAMPLE = PRESETS / "zero-shot/nano.yaml"
MAX_PEOPLE = 6
NANO = (
    "This is the small built-in model, which knows **only drawings**. Photographs need `codance ui --scene-model ...`."
)


class SceneTab:
    """The fields of a zero-shot scene, and the handlers that preview and render it."""

    def __init__(self, session: UiSession, pipeline: MultiDanceZeroPipeline) -> None:
        self.session = session
        self.pipeline = pipeline

    def lay_out(self) -> None:
        """Add the tab's components, filled with the example scene, and bind their events."""
        example = Scene.read(shutil.copytree(EXAMPLE.parent, self.session.temporary("example")) / EXAMPLE.name)
        gr.Markdown(NANO, visible=self.pipeline.files.name == "nano")
        with gr.Row():
            with gr.Column():
                self.background = gr.File(str(example.background), label="A background", height=120)
                self.prompt = gr.Textbox(example.prompt, label="What the scene shows")
                self.count = gr.Radio(list(range(1, MAX_PEOPLE + 1)), value=len(example.people), label="People")
                groups, self.people = [], []
                for index in range(MAX_PEOPLE):
                    person = example.people[index] if index < len(example.people) else None
                    group, fields = _person_fields(index + 1, person)
                    groups.append(group)
                    self.people.append(fields)
            with gr.Column(elem_id="scene"):
                self.settings = gr.Textbox(label="Settings", placeholder="Optional, as in: fit.steps=30")
                inputs = {self.background, self.prompt, self.count, self.settings}
                inputs |= {field for fields in self.people for field in fields.values()}
                button = gr.Button("Preview")
                preview = gr.Image(label="Who stands where", interactive=False, buttons=[])
                self.session.on(button.click, self.preview, inputs, preview)
                self.session.run_buttons(self.run, inputs, "Fit and animate")
        self.count.change(_show_people, self.count, groups, **AT_ONCE)

    def preview(self, given: dict[Any, Any], _: gr.Progress = gr.Progress(track_tqdm=True)) -> str:  # noqa: B008
        """Draw who stands where, and return the picture's path. `given` maps each field to its value."""
        scene, settings, fit_file = self._read_fields(given)
        preview = self.session.temporary("preview.png")
        prepare_scene(self.pipeline, scene, settings, fit_file, preview, OutputFolder(preview.parent))
        return str(preview)

    def run(self, given: dict[Any, Any], _: gr.Progress = gr.Progress(track_tqdm=True)) -> str:  # noqa: B008
        """Fit the scene and render it, and return the path of the video to show."""
        scene, settings, fit_file = self._read_fields(given)
        preview = self.session.temporary("preview.png")
        prepared = prepare_scene(self.pipeline, scene, settings, fit_file, preview, OutputFolder(preview.parent))
        video = self.session.new_video("scene")
        frames = frames_folder(fit_file.with_suffix(".mp4"))  # where a run after a cancel finds the finished ones
        output = OutputFolder(self.session.out, partial(is_derived_picture, self.pipeline, scene))
        with self.session.cancellable(self.pipeline.networks.unet):
            fitted = self.pipeline.finish_fit(scene, settings, fit_file, prepared.stored_fit, prepared.composition)
            render_video(
                self.pipeline, scene, settings, fitted, fit_file, prepared.poses, video, frames, output, Ranks()
            )
        return self.session.shown(video)

    def _read_fields(self, given: dict[Any, Any]) -> tuple[Scene, ZeroShotSettings, Path]:
        """The scene, the settings, and the file of their fit, which another dance or a run after Cancel finds again."""
        people: list[dict[str, Any]] = []
        for number, fields in enumerate(self.people[: int(given[self.count])], 1):
            person = {key: given[field] for key, field in fields.items()}
            required(person["image"], f"the picture of person {number}")
            required(person["motion"], f"the dance of person {number}")
            people.append({"at": (person.pop("across"), person.pop("down"))} | person)
        values = {
            "background": required(given[self.background], "a background"),
            "prompt": given[self.prompt] or "",
            "people": people,
            "sound": usable_sound(Path(people[0]["motion"])),
        }
        scene = Scene.parse(values, "Scene")
        settings = ZeroShotSettings.from_arguments((given[self.settings] or "").split())
        name = fingerprint(scene.fingerprint(), settings.fit.flat(), self.pipeline.files.fingerprint)
        return scene, settings, self.session.out / f"fits/{name}.safetensors"


def _show_people(count: int) -> list[dict[str, Any]]:
    return [gr.update(visible=index < count) for index in range(MAX_PEOPLE)]


def _person_fields(number: int, example: Person | None) -> tuple[gr.Accordion, dict[str, Any]]:
    """Add one person's group of fields, which is hidden if there is no `example`. Returns it, and its fields by key."""
    files = {"image": "Picture", "motion": "Dance", "pose": "The picture's keypoints (optional)"}
    across, down = example.at if example else (0.5, 0.9)
    height = example.height if example else 0.7
    with gr.Accordion(f"Person {number}", visible=example is not None) as group:
        with gr.Row():
            fields: dict[str, Any] = {
                key: gr.File(str(getattr(example, key)) if example else None, label=label, height=120, min_width=280)
                for key, label in files.items()
            }
        with gr.Row():
            fields["across"] = gr.Slider(0, 1, across, step=0.01, label="Feet, from the left")
            fields["down"] = gr.Slider(0, 1.5, down, step=0.01, label="Feet, from the top")
            fields["height"] = gr.Slider(0.05, 2, height, step=0.01, label="Height")
            fields["mirror"] = gr.Checkbox(label="Mirrored")
    fields["image"].clear(lambda: None, None, fields["pose"], **AT_ONCE)
    return group, fields
