// The button that starts a video, and the list of running and finished ones, which the server keeps.

import { pause, request, thisWindow } from "./api.js";
import { fill, notify, readFields, showProgress } from "./fields.js";

export const FRAME = ["width", "height", "fps", "keep"];
const POLL_MILLISECONDS = 400;

/** The result's size, rate and background, as a request gives them. */
export function frameOptions(root) {
  const { keep, ...options } = readFields(root.querySelector("[data-use=frame]"), FRAME);
  return { ...options, background: keep ? "keep" : "generate" };
}

export class Videos {
  #articles = new Map();
  #started = new Set();
  #isPressed = false;
  #waiting = null;

  /** `form()` gives the request for a video of this `kind`. */
  constructor(tab, kind, form) {
    this.kind = kind;
    this.list = tab.querySelector(".videos");
    this.controls = tab.querySelector("[data-use=run]");
    this.button = this.controls.querySelector(".run");
    this.button.textContent = this.controls.dataset.label;
    this.button.onclick = (event) => event.detail < 2 && this.#start(form()); // a double click is one run
    // Leaving a field can disable the button between its press and its release. That press then waits for the form.
    this.button.onpointerdown = () => { this.#isPressed = true; };
    addEventListener("pointerup", () => {
      if (this.#isPressed && this.button.disabled) this.#waiting = form;
      this.#isPressed = false;
    }, { capture: true });
    tab.addEventListener("input", () => {
      this.#waiting = null;
      notify(this.controls.querySelector(".notice"), null);
    });
    this.#follow();
  }

  /** Disable the button and say what is `lacking`, or enable it if nothing is. */
  waitFor(lacking) {
    this.button.disabled = Boolean(lacking);
    this.controls.querySelector(".lacking").textContent = lacking ?? "";
    if (!lacking && this.#waiting) this.#start(this.#waiting());
  }

  async #start(form) {
    this.#waiting = null;
    const notice = this.controls.querySelector(".notice");
    notify(notice, null);
    try {
      this.#started.add((await request("POST", `videos/${this.kind}`, form)).id);
    } catch (error) {
      notify(notice, error.message);
    }
  }

  async #follow() {
    for (;;) {
      await request("GET", `videos/${this.kind}`).then((jobs) => this.#show(jobs), () => {});
      await pause(POLL_MILLISECONDS);
    }
  }

  #show(everyones) {
    const jobs = everyones.filter((job) => job.state !== "cancelled" || job.window === thisWindow);
    for (const [id, article] of this.#articles) {
      if (!jobs.some((job) => job.id === id)) { article.remove(); this.#articles.delete(id); }
    }
    for (const job of jobs.toReversed()) {
      if (!this.#articles.has(job.id)) this.#add(job);
      const article = this.#articles.get(job.id);
      const busy = article.querySelector(".busy");
      article.dataset.state = job.state;
      busy.hidden = !["waiting", "running"].includes(job.state);
      showProgress(busy, job, "Loading the model");
      notify(article.querySelector(".notice"), job.state === "cancelled" ? "Cancelled" : job.error);
      if (job.state === "done" && article.querySelector("video").hidden) this.#present(article, job);
    }
  }

  #add(job) {
    const article = fill(document.createElement("div"), "job").firstElementChild;
    const time = new Date(1000 * job.started).toLocaleString([], { dateStyle: "short", timeStyle: "short" });
    article.querySelector("h3").textContent = `${job.title} · ${time}`;
    // Another window may have been closed for good, so its job can be stopped too, but not by mistake.
    const isOwn = job.window === thisWindow;
    Object.assign(article.querySelector(".cancel"), {
      textContent: isOwn ? "Cancel" : "Stop another window's run…",
      onclick: () => {
        if (isOwn || confirm("Another window started this run. Stop it?")) request("POST", `jobs/${job.id}/cancel`);
      },
    });
    this.#articles.set(job.id, article);
    this.list.prepend(article);
    if (this.#started.has(job.id)) article.scrollIntoView({ block: "nearest", behavior: "smooth" });
  }

  #present(article, job) {
    const video = Object.assign(article.querySelector("video"), { hidden: false, src: job.result.video });
    Object.assign(article.querySelector("a"), { hidden: false, href: job.result.video, download: job.result.name });
    // The player's controls would cover the dancers' legs, so they show only when they are wanted.
    video.onpointerenter = video.onfocus = () => { video.controls = true; };
    video.onpointerleave = (event) => {
      video.controls = event.pointerType !== "mouse" || Boolean(document.fullscreenElement);
    };
    if (this.#started.has(job.id)) video.play().catch(() => {});
  }
}
