// The worst pictures, and the labels that look wrong.

/** A picture with boxes on it. Each of `marks` has a `box` in the source's pixels, a `kind`, and a `tag` to show. */
function framed(index, marks = []) {
  const picture = report.pictures[index];
  if (!picture) return html("div.stage", {}, emptyNote("The picture could no longer be read."));
  const [left, top, width, height] = picture.part;
  const share = (value) => Math.min(Math.max(100 * value, 0), 100);
  const boxes = marks.map(({ box: [x, y, w, h], kind, tag, below }) => {
    const [from, to] = [share((x - left) / width), share((x + w - left) / width)];
    const [high, low] = [share((y - top) / height), share((y + h - top) / height)];
    const place = [below ? "below" : "above", from + to > 125 && "leftwards", (below ? low > 92 : high < 8) && "inside"];
    return html(`div.box.${kind}`, { style: `inset: ${high}% ${100 - to}% ${100 - low}% ${from}%` },
      tag && html(["span", ...place.filter(Boolean)].join("."), {}, tag));
  });
  return html("div.stage", {}, html("div.frame", { style: `--ratio: ${width / height}` },
    html("img", { src: picture.address, alt: "" }), boxes));
}

const scored = ({ id, score }) => [className(id), ` ${fixed(score, 2)}`];

/** Mistakes come last, so that they lie on top. */
function judgedMarks(image) {
  return [...image.boxes].reverse().map(({ verdict, label, detection }) => ({
    kind: verdict,
    box: (detection ?? label).box,
    tag: verdict === "confused" ? [className(label.id), " → ", scored(detection)]
      : detection ? scored(detection) : className(label.id),
  }));
}

const verdictCounts = (image) => html("ul.legend", {}, Object.entries(VERDICTS).map(([verdict, word]) =>
  image[verdict] > 0 && html(`li.${verdict}`, {}, html("i"), `${whole(image[verdict])} ${word}`)));

/** Shows one of `items` large. `make` gives its picture and caption, and the arrow keys go to its neighbours. */
function enlarge(parent, items, index, make) {
  const go = (step) => {
    index = (index + step + items.length) % items.length;
    replaceContent(figure, make(items[index]));
    place.textContent = `${index + 1} of ${items.length}`;
  };
  const [figure, place] = [html("figure"), html("span")];
  const dialog = html("dialog", {
    onclose: () => dialog.remove(),
    onclick: (event) => event.target === dialog && dialog.close(),
    onkeydown: (event) => event.key === "ArrowLeft" ? go(-1) : event.key === "ArrowRight" ? go(1) : undefined,
  }, figure, html("div.tabs", {},
    html("button", { onclick: () => go(-1) }, "Previous"), place, html("button", { onclick: () => go(1) }, "Next"),
    html("button", { onclick: () => dialog.close(), autofocus: "" }, "Close")));
  go(0);
  parent.append(dialog);
  dialog.showModal();
}

/** `describe` gives an item's `marks` and `caption`. */
function gallery(kind, items, step, describe) {
  const content = (item, name) => {
    const { marks = [], caption } = describe(item);
    const picture = framed(item.picture, marks);
    picture.classList.toggle("crowded", marks.filter((mark) => mark.kind !== "right").length > 8);
    return [picture, html("figcaption", {}, name(item.source), caption)];
  };
  const figure = (item) => {
    const [picture, caption] = content(item, fileName);
    const onclick = () => enlarge(holder, items, items.indexOf(item), (one) => content(one, pathText));
    return html("figure", {}, html("button", { onclick, "aria-label": "Enlarge" }, picture), caption);
  };
  const grid = html(`div.gallery.${kind}`);
  const holder = html("div", {}, grid, inSteps(grid, items, step, figure));
  return holder;
}

function worstPictures() {
  if (report.worst.length === 0) return emptyNote("No picture has a mistake.");
  if (!report.detector) {
    return gallery("parts", report.worst, 15, ({ labelled, predicted, score }) => ({
      caption: html("p", {}, className(labelled), " taken for ", scored({ id: predicted, score })),
    }));
  }
  const pictures = gallery("wholes", report.worst, 12, (image) => {
    const all = sum(Object.keys(VERDICTS).map((verdict) => image[verdict]));
    return {
      marks: judgedMarks(image),
      caption: [verdictCounts(image), all > image.boxes.length && html("p", {}, `${image.boxes.length} are drawn.`)],
    };
  });
  const meanings = {
    missed: "Missed: a label without a detection",
    false_positive: "False: a detection without a label",
    confused: "Confused: label → detection",
    right: "Right",
  };
  const switches = Object.entries(meanings).map(([verdict, text]) => html(`label.${verdict}`, {}, html("input", {
    type: "checkbox", checked: "", onchange: ({ target }) => pictures.classList.toggle(`no-${verdict}`, !target.checked),
  }), text));
  return [html("div.switches", {}, switches), pictures];
}

const SUSPICIONS = {
  missing_label: ["Missing label", "The model is confident of an object where nothing is labelled.",
    ({ detection }) => ["Unlabelled ", className(detection.id), "?"]],
  wrong_class: ["Wrong class", "The model is confident of another class, and does not find the label's.",
    ({ label, detection }) => [className(detection.id), ", not ", className(label.id), "?"]],
  loose_box: ["Loose box", "The model is confident of the class, but its box and the label's overlap by half or less.",
    ({ label }) => ["Badly placed ", className(label.id), "?"]],
  duplicate: ["Duplicate", "Two labels have nearly the same box.",
    ({ label, twin }) => (label.id === twin.id ? [className(label.id), " twice"]
      : ["Both ", className(twin.id), " and ", className(label.id)])],
  nothing_there: ["Nothing there", "The model sees no trace of this label, though it seldom overlooks the class.",
    ({ label }) => ["No ", className(label.id), " here?"]],
};

function suspectMarks({ label, detection, twin }) {
  return [
    label && { kind: "label", box: label.box, tag: ["label: ", className(label.id)] },
    twin && { kind: "label", box: twin.box, tag: ["label: ", className(twin.id)], below: true },
    detection && { kind: "model", box: detection.box, tag: ["model: ", scored(detection)], below: Boolean(label) },
  ].filter(Boolean);
}

/** Where to mend each: the file and the box. */
function suspectList(suspects) {
  const row = (one) => html("tr", {},
    html("td", {}, pathText(one.source)), html("td", {}, fileName(one.label_file)),
    html("td", {}, SUSPICIONS[one.kind][2](one)), html("td", {}, fixed(one.detection?.score, 2)),
    html("td", {}, (one.label ?? one.detection).box.map(Math.round).join(", ")));
  const headings = ["Picture", "Labels", "Suspicion", "Score", "Left, top, width, height"];
  const count = report.suspect_counts[suspects[0].kind];
  return html("details", {},
    html("summary", {}, count > suspects.length ? `The first ${suspects.length} as a list` : "All as a list"),
    html("div.scroll", {}, html("table.rows.files", {},
      html("thead", {}, html("tr", {}, headings.map((heading) => html("th", {}, heading)))),
      html("tbody", {}, suspects.map(row)))));
}

function suspectLabels() {
  if (report.suspects.length === 0) return emptyNote("No label looks wrong.");
  const holder = html("div");
  const choose = (kind) => {
    const [, meaning, question] = SUSPICIONS[kind];
    const suspects = report.suspects.filter((one) => one.kind === kind);
    replaceContent(holder, html("p.hint", {}, meaning), suspects.length === 0 ? emptyNote("There is none.") : [
      gallery("parts", suspects.filter((one) => "picture" in one), 10,
        (one) => ({ marks: suspectMarks(one), caption: html("p", {}, question(one)) })),
      suspectList(suspects),
    ]);
  };
  const choices = Object.entries(SUSPICIONS)
    .map(([kind, [title]]) => [kind, [title, html("b", {}, whole(report.suspect_counts[kind]))]]);
  return [tabs(choices, choose, report.suspects[0].kind), holder];
}

