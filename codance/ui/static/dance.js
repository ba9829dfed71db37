// A dance: its file, its length, and the poses of the chosen part.

import { FileField, readFields, Step, writeFields } from "./fields.js";

export const EXCERPT = ["start", "duration"];
export const ROLE = ["dancer", "delay", "mirror"];

export class Dance {
  /** What the server found in the chosen part, or null while that is not known. */
  found = null;

  /** `excerpt()` gives the part and the model's rate. `onChange` is called whenever `found` changes. */
  constructor(root, stored, excerpt, onChange, dropZone) {
    Object.assign(this, { root, excerpt, onChange });
    this.rate = root.querySelector("[name=rate]");
    writeFields(root, ["rate"], stored);
    this.rate.onchange = () => this.read();
    this.file = new FileField(root.querySelector("[data-file=dance]"), stored.file, () => this.#replaced(), { dropZone });
    this.step = new Step(root.querySelector("[data-status=dance]"), () => this.read());
  }

  get stored() {
    return { file: this.file.value, ...readFields(this.root, ["rate"]) };
  }

  /** Its part of a request for a video. */
  get form() {
    return { keypoints: this.found.keypoints, sound: this.found.sound };
  }

  /** Measure the dance, and then find the poses of the chosen part. */
  async read() {
    this.step.stop();
    this.#show(null, "");
    if (!this.file.value) return;
    const whole = { file: this.file.value.id, ...readFields(this.root, ["rate"]) };
    const length = await this.step.run("length", whole, "Reading the dance");
    if (!length) return;
    this.rate.parentElement.hidden = !length.needs_rate;
    if (length.seconds === null) return this.#show(null, `${length.frames} frames, with no frame rate. Type it here:`);
    const lasts = `It lasts ${length.seconds.toFixed(1)} s.`;
    this.#show(null, lasts);
    const found = await this.step.run("dance", { ...whole, ...this.excerpt() }, "Finding poses");
    if (!found) return;
    const part = found.seconds < length.seconds - 0.1 ? `The chosen part lasts ${found.seconds.toFixed(1)} s.` : "";
    this.#show(found, `${lasts} ${part} ${found.remark}`);
  }

  /** Offer the dancers in a role's list, and keep `chosen` if that dancer is among them or none is known yet. */
  listDancers(select, chosen) {
    const dancers = this.found?.dancers ?? [chosen].filter(Boolean);
    const lead = new Option(this.found ? `The lead (${this.found.lead})` : "The lead", "");
    select.replaceChildren(lead, ...dancers.map((number) => new Option(`Dancer ${number}`, number)));
    select.value = dancers.includes(chosen) ? chosen : "";
  }

  #replaced() {
    this.rate.value = "";
    this.rate.parentElement.hidden = true;
    this.read();
  }

  #show(found, text) {
    this.found = found;
    this.root.querySelector(".length").textContent = text;
    const video = this.root.querySelector("video");
    video.hidden = !found;
    if (found) video.src = found.preview;
    this.onChange();
  }
}
