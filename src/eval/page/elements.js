// The data, and what all parts of the page are built with. Users' text only ever becomes text nodes and tooltips.

const report = JSON.parse(document.getElementById("data").textContent);
const BACKGROUND = report.class_count;

function fill(element, attributes, children) {
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("on")) element[key] = value;
    else if (value !== null && value !== false) element.setAttribute(key, value);
  }
  for (const child of children.flat(Infinity)) if (child || child === 0) element.append(child);
  return element;
}

/** `selector` is a tag and its classes, as in "div.card". Children may be nested lists; empty ones are left out. */
function html(selector, attributes = {}, ...children) {
  const [tag, ...classNames] = selector.split(".");
  const element = document.createElement(tag);
  if (classNames.length) element.classList.add(...classNames);
  return fill(element, attributes, children);
}

function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

function replaceContent(element, ...children) {
  element.replaceChildren();
  fill(element, {}, children);
}

/** Spells out the controls, and the marks that would turn the text round them about. */
function visible(text) {
  return text.replace(/[\0-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g,
    (mark) => "\\u" + mark.charCodeAt(0).toString(16).padStart(4, "0"));
}

const userText = (text) => html("bdi", {}, visible(text));
const pathText = (path) => html("bdi.path", { dir: "ltr" }, visible(path));
const fileName = (path) => html("bdi.path", { dir: "ltr", title: visible(path) }, visible(path.split("/").pop()));

const whole = (count) => count.toLocaleString("en");
const fixed = (value, digits = 3) => (value === null || value === undefined ? "–" : value.toFixed(digits));
const percent = (share) => `${(100 * share).toFixed(share > 0 && share < 0.1 ? 1 : 0)}%`;
const countOf = (count, one, many = `${one}s`) => `${whole(count)} ${count === 1 ? one : many}`;
const sum = (values) => values.reduce((total, value) => total + value, 0);
const ratio = (part, all) => (all > 0 ? part / all : null);

// Each class gets its totals from the confusion matrix, so that all counts on the page agree.
const classById = new Map(report.classes.map((one) => [one.id, { ...one, labels: 0, predictions: 0, right: 0 }]));
const totals = { right: 0, confused: 0, missed: 0, false_positive: 0 };

function verdictOf(labelled, predicted) {
  if (labelled === BACKGROUND) return "false_positive";
  if (predicted === BACKGROUND) return "missed";
  return labelled === predicted ? "right" : "confused";
}

for (const [labelled, predicted, count] of report.confusion) {
  totals[verdictOf(labelled, predicted)] += count;
  if (labelled !== BACKGROUND) classById.get(labelled).labels += count;
  if (predicted !== BACKGROUND) classById.get(predicted).predictions += count;
  if (labelled === predicted) classById.get(labelled).right += count;
}

/** The commonest first. */
const classes = [...classById.values()].sort((a, b) => b.labels - a.labels || b.predictions - a.predictions);
/** A bare number, as a class without a name has, would read as a count. */
const plainName = (id) => visible(classById.get(id).name).replace(/^\d+$/, "class $&");
const className = (id) => html("bdi.name", { title: plainName(id) }, plainName(id));

const VERDICTS = { missed: "missed", false_positive: "false", confused: "confused", right: "right" };

const emptyNote = (text) => html("p.empty", {}, text);
const card = (title, hint, ...content) =>
  html("div.card", {}, html("h3", {}, title), hint && html("p.hint", {}, hint), content);

/** A row of buttons of which one is pressed. `choices` are pairs of a value and what its button shows. */
function tabs(choices, choose, first = choices[0][0]) {
  const press = (value) => {
    buttons.forEach((button, i) => button.setAttribute("aria-pressed", choices[i][0] === value));
    choose(value);
  };
  const buttons = choices.map(([value, text]) => html("button", { value, onclick: () => press(value) }, text));
  press(first);
  return html("div.tabs", {}, buttons);
}

/** Makes the first `step` items in `parent`, and returns a button that adds more. */
function inSteps(parent, items, step, make) {
  let shown = 0;
  const more = () => {
    const next = items.slice(shown, shown ? 4 * shown : step);
    shown += next.length;
    parent.append(...next.map(make));
    button.hidden = shown === items.length;
    button.textContent = `Show more (${whole(items.length - shown)} left)`;
  };
  const button = html("button.more", { onclick: more });
  more();
  return button;
}

