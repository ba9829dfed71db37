// The second tab: people from their own pictures, placed on a background.

import { remembered } from "./api.js";
import { Dance, EXCERPT, ROLE } from "./dance.js";
import { FileField, fill, notify, readFields, Step, writeFields } from "./fields.js";
import { FRAME, frameOptions, Videos } from "./videos.js";

const PLACE = ["across", "down", "height"];
const OPTIONS = ["prompt", "settings"];
const MAX_PEOPLE = 12;

/** One person's fields, and their cut-out on the stage. */
class Person {
  /** The server's cut-out, or null while there is none. */
  cutOut = null;

  constructor(tab, stored) {
    this.onChange = () => tab.update();
    this.root = fill(document.createElement("div"), "person");
    const find = (selector) => this.root.querySelector(selector);
    this.figure = Object.assign(new Image(), { className: "figure", hidden: true });
    writeFields(this.root, [...PLACE, ...ROLE], stored);

    const cut = () => this.cut();
    this.picture = new FileField(find("[data-file=picture]"), stored.picture, () => {
      this.mask.set(null);
      this.pose.set(null);
      cut();
    });
    this.mask = new FileField(find("[data-file=mask]"), stored.mask, cut, { isOptional: true });
    this.pose = new FileField(find("[data-file=pose]"), stored.pose, cut, { isOptional: true });
    this.cutting = new Step(find("[data-status=cut-out]"), cut);
    this.dance = new Dance(find("[data-use=dance]"), stored.dance ?? {}, () => tab.excerpt, () => {
      this.dance.listDancers(find("select"), readFields(this.root, ROLE).dancer);
      tab.update();
    });
    this.dance.listDancers(find("select"), stored.dancer);
    find(".sliders").oninput = () => this.place();
    find(".remove-person").onclick = () => tab.remove(this);
  }

  get stored() {
    const files = { picture: this.picture.value, mask: this.mask.value, pose: this.pose.value };
    return { ...readFields(this.root, [...PLACE, ...ROLE]), ...files, dance: this.dance.stored };
  }

  get form() {
    const files = { picture: this.picture.value.id, mask: this.cutOut.mask, pose: this.pose.value?.id };
    return { ...readFields(this.root, [...PLACE, ...ROLE]), ...files, dance: this.dance.form };
  }

  async cut() {
    this.cutting.stop();
    this.#show(null);
    if (!this.picture.value) return;
    const form = { picture: this.picture.value.id, mask: this.mask.value?.id, pose: this.pose.value?.id };
    const cutOut = await this.cutting.run("cut-out", form, "Cutting the person out");
    if (cutOut) this.#show(cutOut);
  }

  /** Put the cut-out where the server will: whoever stands lower is in front. */
  place() {
    const { across, down, height } = readFields(this.root, PLACE);
    const [left, top, tallness] = [across, down, height].map((fraction) => `${100 * fraction}%`);
    Object.assign(this.figure.style, { left, top, height: tallness, zIndex: Math.round(100 * down) });
  }

  #show(cutOut) {
    this.cutOut = cutOut;
    this.figure.hidden = !cutOut;
    if (cutOut) this.figure.src = cutOut.preview;
    this.place();
    this.onChange();
  }
}

export class SceneTab {
  people = [];

  constructor(root, setup) {
    this.root = root;
    const find = (selector) => root.querySelector(selector);
    const stored = remembered(`scene ${setup.server}`, () => this.stored) ?? setup.examples.scene;
    writeFields(root, [...OPTIONS, ...EXCERPT], stored);
    writeFields(find("[data-use=frame]"), FRAME, stored);

    this.picture = new FileField(find("[data-file=picture]"), stored.picture, () => this.#showBackground(), {
      dropZone: find(".preview"),
    });
    this.reading = new Step(find("[data-status=background]"), () => this.#showBackground());
    this.videos = new Videos(root, "scene", () => this.form);
    find("[data-use=frame]").onchange = find(".background").onload = () => this.#checkShape();
    find(".add").onclick = () => this.#add({});
    find("[data-use=excerpt]").onchange = () => this.people.forEach((person) => person.dance.read());
    this.#showBackground();
    for (const person of stored.people) this.#add(person);
  }

  get excerpt() {
    return readFields(this.root, EXCERPT);
  }

  get stored() {
    const frame = readFields(this.root.querySelector("[data-use=frame]"), FRAME);
    const people = this.people.map((person) => person.stored);
    return { ...readFields(this.root, OPTIONS), ...this.excerpt, ...frame, picture: this.picture.value, people };
  }

  get form() {
    const options = { ...readFields(this.root, OPTIONS), ...this.excerpt, ...frameOptions(this.root) };
    return { ...options, picture: this.picture.value.id, people: this.people.map((person) => person.form) };
  }

  remove(person) {
    person.cutting.stop();
    person.dance.step.stop();
    person.root.remove();
    person.figure.remove();
    this.people = this.people.filter((other) => other !== person);
    this.update();
  }

  /** Bring the people's numbers and the buttons up to date with the form. */
  update() {
    this.people.forEach((person, index) => {
      person.root.querySelector("legend").textContent = person.figure.alt = `Person ${index + 1}`;
    });
    this.root.querySelector(".add").disabled = this.people.length >= MAX_PEOPLE;
    this.videos.waitFor(this.#lacking());
  }

  #lacking() {
    if (this.root.querySelector(".background").hidden) return "It needs a background.";
    if (!this.people.length) return "It needs a person.";
    for (const [index, person] of this.people.entries()) {
      if (!person.cutOut) return `Waiting for the picture of person ${index + 1}.`;
      if (!person.dance.found) return `Waiting for the dance of person ${index + 1}.`;
    }
    return null;
  }

  /** The scene keeps its background's shape, so say if the video has another. */
  #checkShape() {
    const { width, height } = frameOptions(this.root);
    const { naturalWidth, naturalHeight } = this.root.querySelector(".background");
    const differs = width && height && Math.abs(Math.log((width * naturalHeight) / (height * naturalWidth))) > 0.2;
    const text = "The video has another shape, so this scene will be cropped, or its edges stretched to keep everyone in.";
    notify(this.root.querySelector(".shape"), differs ? `${text} Use a background of the video's shape.` : null);
  }

  #add(stored) {
    const person = new Person(this, stored);
    this.people.push(person);
    this.root.querySelector(".people").append(person.root);
    this.root.querySelector(".stage").append(person.figure);
    person.cut();
    person.dance.read();
  }

  async #showBackground() {
    const background = this.root.querySelector(".background");
    this.reading.stop();
    background.hidden = true;
    this.update();
    if (!this.picture.value) return;
    const shown = await this.reading.run("background", { picture: this.picture.value.id }, "Reading the picture");
    if (!shown) return;
    Object.assign(background, { hidden: false, src: shown.preview });
    this.update();
  }
}
