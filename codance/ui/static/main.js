// Sets the page up. The address's #fragment says which tab is open, so that a reload stays on it.

import { AnimateTab } from "./animate.js";
import { request } from "./api.js";
import { expand } from "./fields.js";
import { SceneTab } from "./scene.js";

const setup = await request("GET", "setup");
const tabs = [...document.querySelectorAll("[role=tab]")];

function openTab(id) {
  for (const tab of tabs) {
    const panel = document.getElementById(tab.getAttribute("aria-controls"));
    panel.hidden = panel.id !== id;
    tab.setAttribute("aria-selected", !panel.hidden);
  }
  history.replaceState(null, "", `#/${id}`);
}

for (const [id, Tab] of Object.entries({ animate: AnimateTab, scene: SceneTab })) {
  const root = expand(document.getElementById(id));
  const model = setup.models[id];
  for (const note of root.querySelectorAll("[data-model]")) note.hidden = note.dataset.model !== model;
  for (const name of ["prompt", "seed", "fast", "keep"]) {
    const field = root.querySelector(`[name=${name}]`);
    if (field) field.closest("label").hidden = model === "puppet"; // only a network has these
  }
  new Tab(root, setup);
}
for (const tab of tabs) tab.onclick = () => openTab(tab.getAttribute("aria-controls"));
openTab(location.hash === "#/scene" ? "scene" : "animate");

// A file that is dropped beside its field must not replace the page.
for (const kind of ["dragover", "drop"]) addEventListener(kind, (event) => event.preventDefault());
