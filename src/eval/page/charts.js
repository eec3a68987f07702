// The curves and the bars.

const PALETTE = ["#3b82f6", "#f97316", "#10b981", "#e0457b", "#8b5cf6", "#d4a20a", "#06b6d4", "#a3714f"];

/** Axes from 0 to 1. `readout` turns the pointer's step, 0 to 100, into the line of text under the plot. */
function unitPlot(title, xTitle, yTitle, readout) {
  const [left, top, width, height] = [50, 22, 458, 290];
  const x = (value) => left + value * width;
  const y = (value) => top + (1 - value) * height;
  const grid = [0, 0.2, 0.4, 0.6, 0.8, 1].map((tick) => [
    svg("path", { class: "grid", d: `M${x(0)} ${y(tick)}H${x(1)}M${x(tick)} ${y(0)}V${y(1)}` }),
    svg("text", { x: left - 8, y: y(tick) + 4, "text-anchor": "end" }, String(tick)),
    svg("text", { x: x(tick), y: y(0) + 18, "text-anchor": "middle" }, String(tick)),
  ]);
  const marks = svg("g");
  const cursor = svg("path", { class: "cursor" });
  const text = html("p.readout");
  const frame = svg("svg", { viewBox: "0 0 520 352", role: "img", "aria-label": title }, grid, marks, cursor,
    svg("text", { x: x(0.5), y: y(0) + 36, "text-anchor": "middle" }, xTitle),
    svg("text", { transform: `translate(11 ${y(0.5)}) rotate(-90)`, "text-anchor": "middle" }, yTitle));
  frame.onpointermove = (event) => {
    const edges = frame.getBoundingClientRect();
    const share = (((event.clientX - edges.left) / edges.width) * 520 - left) / width;
    const step = Math.min(Math.max(Math.round(share * 100), 0), 100);
    cursor.setAttribute("d", `M${x(step / 100)} ${y(0)}V${y(1)}`);
    replaceContent(text, readout(step));
  };
  frame.onpointerleave = () => {
    cursor.removeAttribute("d");
    replaceContent(text);
  };
  const line = (points, kind, colour) => svg("polyline", {
    class: kind, style: colour ? `stroke: ${colour}` : null,
    points: points.map(([across, up]) => `${x(across).toFixed(1)},${y(up).toFixed(1)}`).join(" "),
  });
  return { elements: [frame, text], marks, line, x, y };
}

const legendEntry = (colour, ...text) => html("li", {}, html("i", { style: `background: ${colour}` }), text);

/** `choose` adds a class's curve or takes it away, and `colourOf` gives the colour of one that is shown. */
function precisionChart() {
  const FAINT_CURVES = 100;
  const labelled = classes.filter((one) => one.curve);
  const mean = Array.from({ length: 101 }, (_, step) => sum(labelled.map((one) => one.curve[step])) / labelled.length);
  const chosen = new Map(labelled.slice(0, labelled.length > PALETTE.length ? 5 : undefined)
    .map((one, i) => [one, PALETTE[i]]));
  const plot = unitPlot("Precision over recall", "recall", "precision", (step) => [
    `At recall ${fixed(step / 100, 2)}: `,
    [...chosen].map(([one, colour]) => html("b", { style: `color: ${colour}` }, `${fixed(one.curve[step] / 1000, 2)} `)),
  ]);
  const legend = html("ul.legend");
  // A curve ends where its class's recall does, and does not run on along the axis.
  const points = (curve) => {
    const end = curve.indexOf(0);
    return curve.slice(0, end < 0 ? undefined : end + 1).map((value, step) => [step / 100, value / 1000]);
  };
  const draw = () => {
    const faint = labelled.slice(0, FAINT_CURVES).filter((one) => !chosen.has(one));
    replaceContent(plot.marks,
      faint.map((one) => plot.line(points(one.curve), "faint")),
      [...chosen].map(([one, colour]) => plot.line(points(one.curve), "curve", colour)),
      labelled.length > 1 && plot.line(points(mean), "mean"));
    replaceContent(legend,
      labelled.length > 1 && legendEntry("var(--text)", "mean"),
      [...chosen].map(([one, colour]) => legendEntry(colour, className(one.id), html("span", {}, fixed(one.ap, 2)))));
  };
  draw();
  const choose = (one) => {
    if (!chosen.delete(one)) {
      if (chosen.size === PALETTE.length) chosen.delete(chosen.keys().next().value);
      chosen.set(one, PALETTE.find((colour) => ![...chosen.values()].includes(colour)));
    }
    draw();
  };
  const element = card("Precision over recall",
    "The area under a curve is its AP. The table below chooses the classes.",
    labelled.length ? [plot.elements, legend] : emptyNote("No picture has a label."));
  return { element: fill(element, { id: "precision" }, []), choose, colourOf: (one) => chosen.get(one) };
}

function thresholdChart() {
  const { best, thresholds } = report;
  const title = "Choosing a threshold";
  if (!best) return card(title, null, emptyNote("No detection is right, so no threshold is better than another."));
  const describe = (point) => `Above ${point.threshold}: precision ${fixed(point.precision, 2)}, ` +
    `recall ${fixed(point.recall, 2)}, F1 ${fixed(point.f1, 2)}`;
  const plot = unitPlot(title, "threshold", "",
    (step) => describe(thresholds[Math.min(Math.max(step, 1), 99) - 1]));
  const series = [["precision", "precision", PALETTE[0]], ["recall", "recall", PALETTE[1]], ["f1", "F1", "var(--text)"]];
  // Above the highest score there is no precision to draw.
  const reached = thresholds.filter((point) => point.recall > 0);
  const [x, y] = [plot.x(best.threshold), plot.y(best.f1)];
  const anchor = best.threshold > 0.85 ? "end" : best.threshold < 0.15 ? "start" : "middle";
  replaceContent(plot.marks,
    svg("path", { class: "best", d: `M${x} ${plot.y(0)}V${plot.y(1)}` }),
    series.map(([key, , colour]) => plot.line(reached.map((point) => [point.threshold, point[key]]), "curve", colour)),
    svg("circle", { cx: x, cy: y, r: 5 }),
    svg("text", { class: "strong", x, y: plot.y(1) - 8, "text-anchor": anchor }, `best: ${best.threshold}`));
  return fill(card(title,
    ["All classes together. F1 is highest with ", html("code", {}, `--threshold ${best.threshold}`), "."],
    plot.elements, html("ul.legend", {}, series.map(([, name, colour]) => legendEntry(colour, name)))),
  { id: "threshold" }, []);
}

const meter = (share) => html("span.meter", {}, html("i", { style: `width: ${100 * (share ?? 0)}%` }));

function sizeChart() {
  const ranges = [["Small", "under 32² pixels"], ["Medium", "32² to 96²"], ["Large", "over 96²"]];
  const rows = report.sizes.map(({ labels, ap, ar }, i) => html("div", {},
    html("p", {}, html("b", {}, ranges[i][0]), ` ${ranges[i][1]}, ${countOf(labels, "label")}`),
    [["AP", ap], ["AR", ar]].map(([name, value]) =>
      html("div.measure", {}, html("span", {}, name), meter(value), html("b", {}, fixed(value))))));
  return card("By size", "COCO's average precision and recall, over overlaps from 0.5 to 0.95.",
    html("div.sizes", { id: "sizes" }, rows));
}

/** How a whole, such as all labels, divides among some verdicts. */
function verdictBar(noun, verdicts) {
  const all = sum(verdicts.map((verdict) => totals[verdict]));
  return html("div", {},
    html("p", {}, html("b", {}, countOf(all, noun))),
    html("div.stack", {}, verdicts.filter((verdict) => totals[verdict] > 0)
      .map((verdict) => html(`i.${verdict}`, { style: `flex: ${totals[verdict]}` }))),
    html("ul.legend", {}, verdicts.map((verdict) => html(`li.${verdict}`, {}, html("i"),
      `${whole(totals[verdict])} ${VERDICTS[verdict]}`, all > 0 && html("span", {}, percent(totals[verdict] / all))))));
}

