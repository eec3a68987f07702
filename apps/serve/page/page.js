// Names of classes, files and models are other people's, so they reach the page as text and never as markup.
"use strict";

const byId = (id) => document.getElementById(id);
const slider = byId("threshold");

let models = [];
let file = null;
let answer = null;
let latestRequest = 0;

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children); // strings become text
  return made;
}

function say(message, failed = false) {
  byId("status").textContent = message;
  byId("status").classList.toggle("failed", failed);
}

async function ask(path, options = {}) {
  const key = byId("key").value.trim();
  const response = await fetch(path, { ...options, headers: key ? { Authorization: `Bearer ${key}` } : {} });
  if (response.status === 401) {
    byId("key-field").hidden = false;
    throw new Error(key ? "The API key is wrong" : "This server needs an API key");
  }
  const json = await response.json();
  if (!response.ok) throw new Error(json.error);
  return json;
}

function inColourOf(found, made) {
  const goldenAngle = 137.5; // keeps neighbouring classes apart
  made.style.setProperty("--colour", `hsl(${(found.class_id * goldenAngle + 50) % 360} 90% 62%)`);
  return made;
}

function boxOf(found) {
  const [left, top, width, height] = found.box;
  const box = element("div", "box", element("span", "", `${found.name} ${found.score.toFixed(2)}`));
  const margin = (pixels, whole) => `${(100 * Math.max(0, pixels)) / whole}%`;
  box.style.left = margin(left, answer.width);
  box.style.top = margin(top, answer.height);
  box.style.right = margin(answer.width - left - width, answer.width);
  box.style.bottom = margin(answer.height - top - height, answer.height);
  return inColourOf(found, box);
}

function rowOf(found) {
  const cells = [element("span", "name", found.name), element("span", "score", found.score.toFixed(2))];
  return inColourOf(found, element("li", "", ...cells));
}

// A weaker box never suppresses a stronger one, so to filter here gives what the server would at this threshold.
function show() {
  byId("threshold-value").textContent = slider.valueAsNumber.toFixed(2);
  const passing = (answer?.detections ?? answer?.classes ?? []).filter((found) => found.score > slider.valueAsNumber);
  byId("boxes").replaceChildren(...passing.filter((found) => found.box).map(boxOf).reverse());
  byId("results").replaceChildren(...passing.map(rowOf));
  byId("frame").hidden = !answer;
  byId("hint").hidden = Boolean(answer);
  if (!answer) return;
  byId("frame").style.setProperty("--ratio", answer.width / answer.height);
  say(`${file.name}, ${answer.width}×${answer.height}: ${passing.length} found`);
}

async function examine() {
  const model = models[byId("model").selectedIndex];
  if (!file || !model) return;
  const request = ++latestRequest;
  answer = null;
  show();
  say(`${file.name}: working…`);
  const body = new FormData();
  body.append("image", file);
  try {
    const path = `v1/${model.task}/${encodeURIComponent(model.name)}?threshold=${slider.min}`;
    const json = await ask(path, { method: "POST", body });
    if (request !== latestRequest) return;
    answer = json;
    URL.revokeObjectURL(byId("picture").src);
    byId("picture").src = URL.createObjectURL(file);
    show();
  } catch (error) {
    if (request === latestRequest) say(error.message, true);
  }
}

function choose(files) {
  if (files.length === 0) return;
  file = files[0];
  examine();
}

async function listModels() {
  try {
    ({ models } = await ask("v1/models"));
  } catch (error) {
    say(error.message, true);
    return;
  }
  byId("model").replaceChildren(...models.map((model) => element("option", "", model.name)));
  slider.value = models[0].threshold;
  say("");
  show();
  examine();
}

slider.addEventListener("input", show);
byId("key").addEventListener("change", listModels);
byId("model").addEventListener("change", examine);
byId("file").addEventListener("change", (event) => {
  choose(event.target.files);
  event.target.value = ""; // so that the same file can be chosen again
});
addEventListener("paste", (event) => choose(event.clipboardData.files));
addEventListener("dragover", (event) => {
  event.preventDefault();
  document.body.classList.add("dragging");
});
addEventListener("dragleave", () => document.body.classList.remove("dragging"));
addEventListener("drop", (event) => {
  event.preventDefault();
  document.body.classList.remove("dragging");
  choose(event.dataTransfer.files);
});
listModels();
