// The table of classes, and the confusion matrix.

function classColumns() {
  const number = (digits) => (value) => fixed(value, digits);
  const withMeter = (value) => html("div.measure", {}, meter(value), html("span", {}, fixed(value)));
  const precision = ["Precision", (one) => ratio(one.right, one.predictions), number(2)];
  const recall = (one) => ratio(one.right, one.labels);
  if (!report.detector) {
    return [["Pictures", (one) => one.labels, whole], ["Top-1", recall, withMeter],
      [`Top-${report.k}`, (one) => one.topk, number(3)], precision];
  }
  return [["Labels", (one) => one.labels, whole], [`AP@${report.iou}`, (one) => one.ap, withMeter],
    ["COCO AP", (one) => one.coco_ap, number(3)], precision, ["Recall", recall, number(2)],
    ["Best threshold", (one) => one.best?.threshold, (value) => String(value ?? "–")],
    ["F1 there", (one) => one.best?.f1, number(2)]];
}

/** Sorts by any column. With a `chart`, each class that has a curve gets a switch for it. */
function classTable(chart) {
  const ROWS = 12;
  const columns = [["Class", (one) => one.name], ...classColumns()];
  const [body, footer] = [html("tbody"), html("div")];
  const filter = html("input", { type: "search", placeholder: "Find a class", "aria-label": "Find a class" });
  let [sortedBy, direction] = [1, -1];

  const switches = new Map();
  const paintSwitch = (button, one) => {
    button.setAttribute("aria-pressed", Boolean(chart.colourOf(one)));
    button.style.background = chart.colourOf(one) ?? "";
  };
  const curveSwitch = (one) => {
    const button = html("button.switch", { "aria-label": "Show its curve", disabled: !one.curve && "" });
    button.onclick = () => {
      chart.choose(one);
      switches.forEach(paintSwitch);
    };
    switches.set(one, button);
    paintSwitch(button, one);
    return button;
  };
  const row = (one) => html("tr", {},
    html("th", { scope: "row" }, html("label", {}, chart && curveSwitch(one), className(one.id))),
    columns.slice(1).map(([, value, show]) => html("td", {}, show(value(one)))));

  const draw = () => {
    const value = columns[sortedBy][1];
    const absent = (one) => Number((value(one) ?? null) === null);
    const order = (a, b) => (sortedBy === 0 ? a.localeCompare(b) : a - b || 0);
    const rows = classes.filter((one) => one.name.toLowerCase().includes(filter.value.toLowerCase()))
      .sort((a, b) => absent(a) - absent(b) || direction * order(value(a), value(b)));
    headings.forEach((heading, i) =>
      heading.setAttribute("aria-sort", i !== sortedBy ? "none" : direction > 0 ? "ascending" : "descending"));
    switches.clear();
    replaceContent(body);
    replaceContent(footer, inSteps(body, rows, ROWS, row));
  };
  const headings = columns.map(([title], i) => html("th", { scope: "col" }, html("button", {
    onclick: () => {
      [sortedBy, direction] = [i, i === sortedBy ? -direction : 1];
      draw();
    },
  }, title)));
  filter.oninput = draw;
  draw();

  const unseen = report.class_count - classes.length;
  const hint = [report.detector && `Precision and recall are for scores above ${report.threshold}. `,
    "A heading sorts the table.",
    unseen > 0 && ` Left out, since neither labelled nor found: ${countOf(unseen, "class", "classes")}.`];
  return card("By class", hint, classes.length > ROWS && filter,
    html("div.scroll", {}, html("table.rows", { id: "class-table" }, html("thead", {}, html("tr", {}, headings)), body)),
    footer);
}

/** The matrix of these classes. All others share a row and a column, so that the sums stay whole. */
function matrixOf(shown) {
  const OTHER = -1;
  const ids = [...shown.map((one) => one.id), ...(shown.length < classes.length ? [OTHER] : []),
    ...(report.detector ? [BACKGROUND] : [])];
  const places = new Map(ids.map((id, place) => [id, place]));
  const counts = ids.map(() => ids.map(() => 0));
  const placeOf = (id) => places.get(id) ?? places.get(OTHER);
  for (const [labelled, predicted, count] of report.confusion) counts[placeOf(labelled)][placeOf(predicted)] += count;

  const words = (id) => (id === BACKGROUND ? "background" : id === OTHER ? "other classes" : plainName(id));
  const heading = (id) => (id === BACKGROUND || id === OTHER ? html("em.name", {}, words(id)) : className(id));
  const size = ids.length <= 6 ? "large" : ids.length <= 18 ? "medium" : "small";
  const compact = new Intl.NumberFormat("en", { notation: "compact" });
  const short = (count) => (count < 1000 || size === "large" ? whole(count) : compact.format(count));
  const cell = (labelled, predicted, count, all) => {
    if (count === 0) return html("td");
    const share = count / all;
    const verdict = labelled === OTHER && predicted === OTHER ? "mixed" : verdictOf(labelled, predicted);
    return html(`td.${verdict}`, {
      style: `--share: ${Math.round(14 + 76 * Math.sqrt(share))}%`,
      title: `Labelled: ${words(labelled)}\nPredicted: ${words(predicted)}\n${whole(count)}, ${percent(share)} of the row`,
    }, size !== "small" && html("b", {}, short(count)), size === "large" && html("small", {}, percent(share)));
  };
  return html(`table.matrix.${size}`, { id: "matrix" },
    html("thead", {}, html("tr", {}, html("td.corner", {}, "predicted →", html("br"), "labelled ↓"),
      ids.map((id) => html("th", { scope: "col" }, heading(id))))),
    html("tbody", {}, ids.map((labelled, row) => {
      const all = sum(counts[row]);
      return html("tr", {}, html("th", { scope: "row" }, heading(labelled)),
        ids.map((predicted, column) => cell(labelled, predicted, counts[row][column], all)));
    })));
}

/** The cells that are not right, the largest first. */
const mistakes = report.confusion.filter(([labelled, predicted]) => labelled !== predicted).sort((a, b) => b[2] - a[2]);

function confusionMatrix() {
  const [FEW, MOST] = [16, 100];
  const hint = report.detector
    ? `For scores above ${report.threshold}. A missed label is predicted as background, and a false detection is ` +
      "labelled as background. The shade is the share of the row."
    : "By the class that comes first. The shade is the share of the row.";
  if (classes.length === 0) return card("Confusion matrix", null, emptyNote("There is no label and no detection."));
  const confused = new Set(mistakes.flatMap(([a, b]) => (verdictOf(a, b) === "confused" ? [a, b] : [])));
  const views = {
    common: classes.slice(0, FEW),
    confused: [...confused].slice(0, FEW).map((id) => classById.get(id)),
    many: classes.slice(0, MOST),
  };
  const holder = html("div.scroll");
  const choose = (view) => replaceContent(holder, matrixOf(views[view]));
  const choices = [["common", `The ${FEW} commonest`], ...(confused.size ? [["confused", "The most confused"]] : []),
    ["many", classes.length > MOST ? `The ${MOST} commonest` : `All ${classes.length}`]];
  const buttons = tabs(choices, choose);
  return card("Confusion matrix", hint, classes.length > FEW && buttons, holder);
}

function commonestMistakes() {
  const [ROWS, ROWS_OF_VERDICT] = [15, report.detector ? 5 : 15];
  const taken = { missed: 0, false_positive: 0, confused: 0 };
  const rows = mistakes.filter(([a, b]) => ++taken[verdictOf(a, b)] <= ROWS_OF_VERDICT).slice(0, ROWS);
  const describe = (labelled, predicted) => ({
    missed: () => [className(labelled), " missed"],
    false_positive: () => ["false ", className(predicted)],
    confused: () => [className(labelled), " taken for ", className(predicted)],
  })[verdictOf(labelled, predicted)]();
  const list = html("ol.mistakes", { id: "mistakes" }, rows.map(([labelled, predicted, count]) =>
    html(`li.${verdictOf(labelled, predicted)}`, { style: `--length: ${(100 * count) / rows[0][2]}%` },
      html("span", {}, describe(labelled, predicted)), html("b", {}, whole(count)))));
  return card("Commonest mistakes", report.detector && `Up to ${ROWS_OF_VERDICT} of each kind.`,
    rows.length ? list : emptyNote("There is none."));
}

