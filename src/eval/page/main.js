// Puts the page together.

const figureTile = (name, value, remark) =>
  html("div.card.tile", {}, html("span", {}, name), html("strong", {}, value), html("span", {}, remark));

function detectorSummary() {
  const { best } = report;
  const absent = report.class_count - classes.filter((one) => one.labels > 0).length;
  const otherCount = "A label goes to its best detection. Darknet's TP gives it to the first, and comes to " +
    `${whole(report.darknet_right)}.`;
  return [
    html("div.tiles", {},
      figureTile(`mAP@${report.iou}`, fixed(report.map),
        absent ? `with 0 for ${countOf(absent, "unlabelled class", "unlabelled classes")}` : "as Darknet measures it"),
      figureTile("COCO AP", fixed(report.coco_ap), `AP50 ${fixed(report.coco_ap50)}, AP75 ${fixed(report.coco_ap75)}`),
      figureTile("Best threshold", String(best?.threshold ?? "–"), best
        ? `F1 ${fixed(best.f1, 2)}, precision ${fixed(best.precision, 2)}, recall ${fixed(best.recall, 2)}`
        : "no detection is right"),
      figureTile("Suspect labels", whole(sum(Object.values(report.suspect_counts))), "places worth a second look")),
    card(`Above a score of ${report.threshold}`, report.darknet_right !== totals.right && otherCount, html("div.pair", {},
      verdictBar("label", ["right", "confused", "missed"]),
      verdictBar("detection", ["right", "confused", "false_positive"]))),
  ];
}

function detectorSections() {
  const chart = precisionChart();
  const doubt = report.map < 0.5 ? " With an mAP this low, many may be mistakes of the model." : "";
  return [
    ["summary", "Summary", null, detectorSummary()],
    ["curves", "Precision and recall", null,
      [html("div.pair", {}, chart.element, thresholdChart()), classTable(chart), sizeChart()]],
    ["confusion", "Confusion", null, html("div.pair.uneven", {}, confusionMatrix(), commonestMistakes())],
    ["worst", "Worst pictures", `Those with the most mistakes above a score of ${report.threshold}. A click enlarges one.`,
      worstPictures()],
    ["suspects", "Suspect labels", `Where the model and the labels disagree most. Look before you change one.${doubt}`,
      suspectLabels()],
  ];
}

function classifierSections() {
  return [
    ["summary", "Summary", null, html("div.tiles", {},
      figureTile("Top-1", fixed(report.top1), "the labelled class comes first"),
      figureTile(`Top-${report.k}`, fixed(report.topk), `it is among the first ${report.k}`),
      figureTile("Mistakes", whole(totals.confused), `in ${countOf(report.images, "picture")}`))],
    ["classes", "Classes", null, classTable(null)],
    ["confusion", "Confusion", null, html("div.pair.uneven", {}, confusionMatrix(), commonestMistakes())],
    ["worst", "Worst pictures", "The most confident mistakes. Wrong labels show up here too.", worstPictures()],
  ];
}

function pageHeader() {
  const fact = (name, ...value) => html("div", {}, html("dt", {}, name), html("dd", {}, value));
  return html("header", {},
    html("p", {}, "Evaluation report"),
    html("h1", {}, userText(report.model)),
    html("dl", {},
      fact("Dataset", pathText(report.dataset)),
      fact("Pictures", whole(report.images), report.list && [", from ", fileName(report.list)]),
      fact("Classes", whole(report.class_count)),
      report.weights && fact("Weights", pathText(report.weights)),
      fact("Input", `${report.input.join("×")}${report.tile ? " in tiles" : ""}, ${report.precision}`)));
}

const sections = report.detector ? detectorSections() : classifierSections();
if (report.problems.length) {
  const lines = (text) => text.split("\n").map((line) => html("div", {}, pathText(line)));
  sections.push(["notes", "Notes", "What was noticed in the dataset's files.",
    html("div.card", {}, report.problems.map((text) => html("div.problem", {}, lines(text))))]);
}
document.title = `${visible(report.model)}: evaluation report`;
document.body.append(
  pageHeader(),
  html("nav", {}, sections.map(([id, title]) => html("a", { href: `#${id}` }, title))),
  html("main", {}, sections.map(([id, title, hint, content]) =>
    html("section", { id }, html("h2", {}, title), hint && html("p.hint", {}, hint), content))),
  html("footer", {}, `Written by nightglass ${report.version}. This file needs no other, and no network.`));
