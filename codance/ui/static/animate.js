// The first tab: a picture, its subjects, a dance, and who dances what.

import { remembered } from "./api.js";
import { Dance, EXCERPT, ROLE } from "./dance.js";
import { FileField, fill, readFields, Step, writeFields } from "./fields.js";
import { FRAME, frameOptions, Videos } from "./videos.js";

const OPTIONS = ["prompt", "seed", "fast"];
const FIELDS = [...OPTIONS, ...EXCERPT, ...FRAME];
const SMALLEST_BOX = 0.005; // of the picture; a second corner any nearer only moves the first

export class AnimateTab {
  /** The server's answer to the last step of choosing, and each subject's role by its number. */
  subjects = null;
  roles = {};
  /** Earlier pairs of those, for Undo. */
  history = [];
  /** Steps of choosing that wait their turn, the one under way first. Each may have a marker on the picture. */
  queue = [];
  corner = null;

  constructor(root, setup) {
    this.root = root;
    this.isPuppet = setup.models.animate === "puppet";
    const find = (selector) => root.querySelector(selector);
    const example = { ...setup.examples.animate, keep: setup.keeps_background };
    const stored = remembered(`animate ${setup.server}`, () => this.stored) ?? example;
    writeFields(root, FIELDS, stored);

    this.canvas = find(".canvas");
    this.picture = new FileField(find("[data-file=picture]"), stored.picture, () => this.#newPicture(), {
      dropZone: find("#picture"),
    });
    this.mask = new FileField(find("[data-file=mask]"), stored.mask, () => this.#startAgain(), { isOptional: true });
    this.choosing = new Step(find("[data-status=subjects]"), () => this.#choose(this.lastStep));
    this.dryRun = new Step(find("[data-status=dry-run]"), () => this.#update());
    const excerpt = () => ({ ...readFields(root, EXCERPT), fps: setup.fps });
    this.dance = new Dance(find("#dance"), stored.dance, excerpt, () => this.#showRoles(), find("#dance"));
    this.videos = new Videos(root, "animate", () => this.form);

    this.canvas.querySelector("img").onclick = (event) => this.#click(event);
    find(".everyone").onclick = () => this.#choose({ action: "everyone" });
    find(".clear").onclick = () => this.#choose({ action: "show", mask: null });
    find(".undo").onclick = () => this.#undo();
    find("[data-use=excerpt]").onchange = () => this.dance.read();
    find("[data-use=frame]").onchange = () => this.#update();
    find("fieldset").onchange = () => this.#dropCorner();

    if (stored.subjects) {
      this.history = stored.history;
      this.#show(stored);
      for (const step of stored.steps) this.#choose(step);
    } else {
      this.#startAgain();
    }
    this.dance.read();
  }

  get stored() {
    const { subjects, roles, history } = this;
    const files = { picture: this.picture.value, mask: this.mask.value, dance: this.dance.stored };
    const steps = this.queue.map(({ step }) => step);
    return { ...readFields(this.root, FIELDS), ...files, subjects, roles, history, steps };
  }

  get form() {
    const files = { picture: this.picture.value.id, mask: this.subjects.mask, dance: this.dance.form };
    const options = { ...readFields(this.root, [...OPTIONS, ...EXCERPT]), ...frameOptions(this.root) };
    return { ...options, ...files, roles: this.roles };
  }

  #newPicture() {
    this.mask.set(null);
    this.history = [];
    this.#dropQueue();
    this.#show({ subjects: null, roles: {} });
    this.#startAgain();
  }

  /** Choose whom the mask marks. With none, puppets start with the figures of a cut-out or a drawing. */
  #startAgain() {
    this.#dropQueue();
    const mask = this.mask.value?.id ?? null;
    this.#choose({ action: this.isPuppet && !mask ? "figures" : "show", mask });
  }

  #click(event) {
    const box = event.target.getBoundingClientRect();
    const place = [(event.clientX - box.left) / box.width, (event.clientY - box.top) / box.height];
    const marker = Object.assign(document.createElement("span"), { className: "marker" });
    Object.assign(marker.style, { left: `${100 * place[0]}%`, top: `${100 * place[1]}%` });
    this.canvas.append(marker);
    if (this.root.querySelector("[name=way]:checked").value === "click") {
      return this.#choose({ action: "click", place }, marker);
    }
    const first = this.corner?.place;
    this.#dropCorner();
    if (first?.every((value, axis) => Math.abs(value - place[axis]) > SMALLEST_BOX)) {
      this.#choose({ action: "box", place: [...first, ...place] }, marker);
    } else {
      this.corner = { place, marker };
    }
  }

  /** Queue a step of choosing. Each starts from the subjects that the one before it left. */
  async #choose(step, marker) {
    if (!this.picture.value) return this.#update();
    const queue = this.queue;
    if (queue.push({ step, marker }) > 1) return;
    this.#update();
    while (queue.length) {
      this.lastStep = queue[0].step;
      const form = { picture: this.picture.value.id, mask: this.subjects?.mask, ...this.lastStep };
      const subjects = await this.choosing.run("subjects", form, "Finding the subjects");
      if (queue !== this.queue) return;
      if (!subjects) break;
      queue.shift().marker?.remove();
      if (this.subjects) this.history.push({ subjects: this.subjects, roles: this.roles });
      // A new subject inherits nothing from one who had its number.
      const kept = ["click", "box"].includes(form.action) ? this.roles : {};
      this.#show({ subjects, roles: Object.fromEntries(subjects.numbers.map((n) => [n, kept[n] ?? {}])) });
    }
    for (const { marker } of queue.splice(0)) marker?.remove();
    this.#update();
  }

  #dropQueue() {
    for (const { marker } of this.queue) marker?.remove();
    this.queue = [];
    this.choosing.stop();
    this.#dropCorner();
  }

  #dropCorner() {
    this.corner?.marker.remove();
    this.corner = null;
  }

  /** Drop a half-drawn box or the steps under way, or else go back one step. */
  #undo() {
    const wasBusy = this.corner || this.queue.length;
    this.#dropQueue();
    if (!wasBusy && this.history.length) this.#show(this.history.pop());
    this.#update();
  }

  #show({ subjects, roles }) {
    Object.assign(this, { subjects, roles });
    const picture = this.canvas.querySelector("img");
    picture.hidden = !subjects;
    if (subjects) picture.src = subjects.preview;
    this.#showRoles();
  }

  #showRoles() {
    const rows = Object.entries(this.roles).map(([number, role]) => {
      const row = fill(document.createElement("div"), "role");
      row.querySelector("span").textContent = `Subject ${number} follows`;
      writeFields(row, ROLE, role);
      this.dance.listDancers(row.querySelector("select"), role.dancer);
      const keep = () => { this.roles = { ...this.roles, [number]: readFields(row, ROLE) }; };
      keep();
      row.onchange = () => { keep(); this.#update(); };
      return row;
    });
    this.root.querySelector(".roles").replaceChildren(...rows);
    this.#update();
  }

  #lacking() {
    if (!this.picture.value) return "It needs a picture.";
    if (this.queue.length) return "Waiting for the subjects.";
    if (!this.subjects?.mask) return "Choose who dances: click on each subject in the picture.";
    return this.dance.found ? null : "Waiting for a dance and its poses.";
  }

  /** Bring the button and the dry run up to date with the form. */
  async #update() {
    const [picture, summary] = [".dry-run", ".summary"].map((selector) => this.root.querySelector(selector));
    const lacking = this.#lacking();
    this.videos.waitFor(lacking);
    picture.classList.add("stale");
    summary.textContent = "";
    if (lacking) {
      picture.hidden ||= !this.subjects;
      return this.dryRun.stop();
    }
    const drawn = await this.dryRun.run("dry-run", this.form, "Drawing who dances what");
    if (!drawn) return;
    Object.assign(picture, { hidden: false, src: drawn.preview }).classList.remove("stale");
    summary.textContent = drawn.summary;
  }
}
