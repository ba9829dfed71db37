// The parts that both tabs are built of: templates, plain fields, a file, and a step's status.

import { pause, request } from "./api.js";

/** Add a copy of a template to `parent`, and fill in the templates that it uses in turn. Returns `parent`. */
export function fill(parent, name) {
  parent.append(document.getElementById(`${name}-template`).content.cloneNode(true));
  return expand(parent);
}

/** Fill in each empty element under `root` that names a template. */
export function expand(root) {
  for (const element of root.querySelectorAll("[data-use]:empty")) fill(element, element.dataset.use);
  return root;
}

/** Show `text` in a notice, or hide it for none. */
export function notify(notice, text) {
  notice.hidden = !text;
  (notice.querySelector("span") ?? notice).textContent = text ?? "";
}

/** The values of the fields called `names` under `root`. A number that is left empty is null. */
export function readFields(root, names) {
  const read = (field) => {
    if (field.type === "checkbox") return field.checked;
    if (field.type === "text") return field.value;
    return field.value === "" ? null : Number(field.value);
  };
  return Object.fromEntries(names.map((name) => [name, read(root.querySelector(`[name=${name}]`))]));
}

/** Set those of the fields called `names` for which `values` has one. */
export function writeFields(root, names, values) {
  for (const name of names.filter((name) => name in values)) {
    const field = root.querySelector(`[name=${name}]`);
    field[field.type === "checkbox" ? "checked" : "value"] = values[name] ?? "";
  }
}

/** Show a job's progress in an element that has a `progress` and a `span`. */
export function showProgress(busy, job, doing) {
  const [label, done, total] = (job.state === "running" && job.progress) || [];
  const bar = busy.querySelector("progress");
  if (total) Object.assign(bar, { max: total, value: done });
  else bar.removeAttribute("value");
  const counted = total ? `${label}: ${done} of ${total}` : label && `${label}: ${done}`;
  busy.querySelector("span").textContent = job.state === "waiting" ? "Waiting its turn" : counted || doing;
}

/** One uploaded file, as `value`: its id and name, or null. A new file always replaces the last, even mid-upload. */
export class FileField {
  /** `onChange` is called when the old file goes, and again when the new one has arrived. */
  constructor(root, value, onChange, { isOptional = false, dropZone = null } = {}) {
    this.root = fill(root, "file");
    Object.assign(this, { onChange, isOptional });
    root.querySelector("b").textContent = root.dataset.label;
    const input = root.querySelector("input");
    input.onchange = () => {
      if (input.files.length) this.#upload(input.files[0]);
      input.value = "";
    };
    root.querySelector(".remove").onclick = () => { this.set(null); onChange(); };
    for (const zone of [root, dropZone].filter(Boolean)) this.#acceptDrops(zone);
    this.set(value ?? null);
  }

  #sending = null;

  /** Replace the file without calling `onChange`. */
  set(value, name = value?.name) {
    this.#sending?.abort();
    this.value = value;
    this.root.querySelector(".name").textContent = name ?? "";
    this.root.querySelector(".remove").hidden = !(value && this.isOptional);
    notify(this.root.querySelector(".notice"), null);
  }

  async #upload(file) {
    this.set(null, `Sending ${file.name}…`);
    this.onChange();
    const { signal } = (this.#sending = new AbortController());
    try {
      const value = await request("PUT", `uploads?name=${encodeURIComponent(file.name)}`, file, signal);
      if (signal.aborted) return;
      this.set(value);
      this.onChange();
    } catch (error) {
      if (signal.aborted) return;
      this.set(null);
      notify(this.root.querySelector(".notice"), error.message);
    }
  }

  #acceptDrops(zone) {
    zone.ondragover = (event) => { event.preventDefault(); zone.classList.add("dropping"); };
    zone.ondragleave = () => zone.classList.remove("dropping");
    zone.ondrop = (event) => {
      event.preventDefault();
      event.stopPropagation();
      for (const each of document.querySelectorAll(".dropping")) each.classList.remove("dropping");
      if (event.dataTransfer.files.length) this.#upload(event.dataTransfer.files[0]);
    };
  }
}

const POLL_MILLISECONDS = 120;

/** Runs the short jobs behind one part of the form, and shows their progress or their error. The latest one wins. */
export class Step {
  /** `retry` is called when the user presses "Try again". */
  constructor(root, retry) {
    fill(root, "status");
    this.busy = root.querySelector(".busy");
    this.notice = root.querySelector(".notice");
    root.querySelector(".cancel").onclick = () => { this.stop(); notify(this.notice, "Cancelled"); };
    root.querySelector(".retry").onclick = retry;
  }

  #current = null;
  #stopping = Promise.resolve();

  /** Cancel whatever is under way, and clear the notice. */
  stop() {
    const cancel = (job) => request("POST", `jobs/${job.id}/cancel`);
    if (this.#current) this.#stopping = this.#current.then(cancel).catch(() => {});
    this.#current = null;
    this.busy.hidden = true;
    notify(this.notice, null);
  }

  /** Return the job's result; or null if it fails, is cancelled or is overtaken. `doing` says what it does. */
  async run(kind, form, doing) {
    this.stop();
    const started = (this.#current = this.#stopping.then(() => request("POST", `steps/${kind}`, form)));
    let job;
    try {
      for (job = await started; started === this.#current && ["waiting", "running"].includes(job.state); ) {
        this.busy.hidden = false;
        showProgress(this.busy, job, doing);
        await pause(POLL_MILLISECONDS);
        job = await request("GET", `jobs/${job.id}`);
      }
    } catch (error) {
      job = { state: "failed", error: error.message };
    }
    if (started !== this.#current) return null;
    this.#current = null;
    this.busy.hidden = true;
    notify(this.notice, job.state === "cancelled" ? "Cancelled" : job.error);
    return job.state === "done" ? job.result : null;
  }
}
