// What the charts share: colours, words for figures, axes, and a logarithmic scale for scores.

const COLOURS = [
  "card",
  "rule",
  "ink",
  "muted",
  "accent",
  "pass",
  "fail",
  "error",
  "xfail",
  "skip",
];
const MAX_LABEL = 18;
// In pixels.
const AXIS_MARGINS = 130;
const LETTER_WIDTH = 7;
const LABEL_GAP = 10;

function isDark() {
  const chosen = document.documentElement.style.colorScheme;
  return chosen ? chosen === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
}

/** The style sheet's colours as they are now, in a form that plotly reads. */
function palette() {
  const probe = document.body.appendChild(document.createElement("span"));
  const entries = COLOURS.map((name) => {
    probe.style.color = `var(--${name})`;
    return [name, getComputedStyle(probe).color];
  });
  probe.remove();
  return Object.fromEntries(entries);
}

/** plotly reads tags and entities in every label, so users' text goes through this. */
function plain(text) {
  return text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
}

/** A short label. Names of runs and layers mostly differ at their end. */
function tail(text) {
  const letters = [...text];
  return plain(letters.length > MAX_LABEL ? `…${letters.slice(1 - MAX_LABEL).join("")}` : text);
}

function figure(value) {
  if (value >= 1e10 || (value > 0 && value < 1e-3)) return value.toExponential(1);
  return value >= 100 ? Math.round(value).toLocaleString("en") : `${+value.toPrecision(3)}`;
}

function span([low, high]) {
  return low === high ? `${low}` : `${low} to ${high}`;
}

function power(exponent) {
  if (exponent >= -2 && exponent <= 3) return `${+`1e${exponent}`}`;
  return `10<sup>${exponent}</sup>`.replace("-", "−");
}

/** At most `count` whole numbers from `low` to `high`, evenly spaced. */
function steps(low, high, count) {
  const step = Math.max(1, Math.ceil((high - low + 1) / count));
  const found = [];
  for (let value = Math.ceil(low / step) * step; value <= high; value += step) found.push(value);
  return found;
}

function kindOf(score, report) {
  if (score === null) return "unchecked";
  if (score === "failed") return "failed";
  if (score >= report.unbounded) return "unbounded";
  if (score === 0) return "zero";
  return score > report.contract.limit ? "above" : "within";
}

/** Every kind of score has its own shape, so that none depends on colour. */
const MARKS = {
  above: { name: "above the limit", symbol: "triangle-up", colour: "fail" },
  within: { name: "within", symbol: "circle", colour: "accent" },
  zero: { name: "no error", symbol: "circle-open", colour: "accent" },
  unbounded: { name: "unbounded", symbol: "x", colour: "fail" },
  failed: { name: "no output", symbol: "diamond", colour: "error" },
  unchecked: { name: "unchecked", symbol: "square-open", colour: "muted" },
};

function scoreText(score, report, prefix = "") {
  const kind = kindOf(score, report);
  return ["above", "within"].includes(kind)
    ? `${prefix}${figure(score)} ${report.unit}`
    : MARKS[kind].name;
}

function axis(colours, title, more = {}) {
  return {
    title: { text: title, standoff: 6 },
    automargin: true,
    fixedrange: true,
    zeroline: false,
    gridcolor: colours.rule,
    linecolor: colours.rule,
    ...more,
  };
}

/**
 * An axis with one evenly spaced place for each label. As many show as fit, and among them the one
 * at the index `always`.
 */
function labelAxis(colours, title, labels, width, always = 0) {
  const lines = labels.flatMap((label) => label.split("<br>"));
  const longest = Math.max(...lines.map((line) => line.length));
  const room = Math.floor((width - AXIS_MARGINS) / (LETTER_WIDTH * longest + LABEL_GAP));
  const offsets = steps(-always, labels.length - 1 - always, Math.max(2, room));
  const tickvals = offsets.map((offset) => offset + always);
  return axis(colours, title, {
    type: "linear",
    range: [-0.5, labels.length - 0.5],
    tickvals,
    ticktext: tickvals.map((index) => labels[index]),
    ticks: "outside",
    tickcolor: colours.rule,
    showgrid: false,
  });
}

function positionAxis(map, { colours, width }) {
  return labelAxis(
    colours,
    "position",
    map.positions.map(([low]) => `${low}`),
    width,
  );
}

/**
 * A logarithmic axis that also has a place for what has no logarithm: a lane below it for zero,
 * one below that for unchecked, and lanes above it for unbounded and for a call that failed.
 */
function scoreScale(scores, { report, colours }) {
  const all = [...scores, report.contract.limit];
  const kinds = new Set(all.map((score) => kindOf(score, report)));
  const logs = all.filter((score) => score > 0 && score < report.unbounded).map(Math.log10);
  const low = logs.length ? Math.floor(Math.min(...logs)) : 0;
  const high = Math.max(low + 1, Math.ceil(Math.max(...logs)));
  const gap = (high - low) / 6;
  const lanes = {
    zero: low - gap,
    unchecked: low - gap * (kinds.has("zero") ? 2 : 1),
    unbounded: high + gap,
    failed: high + gap * (kinds.has("unbounded") ? 2 : 1),
  };
  const names = { zero: "0", unchecked: "none", unbounded: "∞", failed: "failed" };
  const used = Object.keys(lanes).filter((kind) => kinds.has(kind));
  const ends = [low, high, ...used.map((kind) => lanes[kind])];
  const decades = steps(low, high, 6);
  return {
    place: (score) => lanes[kindOf(score, report)] ?? Math.log10(score),
    axis: axis(colours, report.unit, {
      range: [Math.min(...ends) - gap / 2, Math.max(...ends) + gap / 2],
      tickvals: [...decades, ...used.map((kind) => lanes[kind])],
      ticktext: [...decades.map(power), ...used.map((kind) => names[kind])],
    }),
  };
}

/**
 * Scores against anything, with the contract's line.
 * `series` is a list of `{ name, points }`, and a point is `{ x, label, score }`.
 */
function scoreChart(series, xaxis, context) {
  const { report, colours } = context;
  const several = series.length > 1;
  const points = series.flatMap(({ name, points }) =>
    points.map((point) => (several ? { ...point, label: `${name}, ${point.label}` } : point)),
  );
  const scale = scoreScale(
    points.map((point) => point.score),
    context,
  );
  const lines = series.map(({ name, points }, index) => ({
    name: tail(name),
    showlegend: several,
    mode: "lines",
    x: points.map((point) => point.x),
    y: points.map((point) => (typeof point.score === "number" ? scale.place(point.score) : null)),
    line: {
      color: several ? colours[["ink", "xfail", "pass", "error"][index % 4]] : colours.muted,
      dash: ["solid", "dot", "dashdot"][index % 3],
      width: several ? 1.5 : 1,
    },
    hoverinfo: "skip",
  }));
  const marks = Object.entries(MARKS).map(([kind, mark]) => {
    const own = points.filter((point) => kindOf(point.score, report) === kind);
    return {
      name: mark.name,
      mode: "markers",
      x: own.map((point) => point.x),
      y: own.map((point) => scale.place(point.score)),
      marker: {
        symbol: mark.symbol,
        color: colours[mark.colour],
        size: points.length > 100 && kind !== "failed" ? 4 : 8,
      },
      hovertext: own.map((point) => `${plain(point.label)}<br>${scoreText(point.score, report)}`),
      hoverinfo: "text",
    };
  });
  const limit = scale.place(report.contract.limit);
  const contractLine = {
    type: "line",
    name: `limit (${report.contract.name})`,
    showlegend: true,
    layer: "below",
    ...{ xref: "paper", x0: 0, x1: 1, y0: limit, y1: limit },
    line: { color: colours.ink, dash: "dash", width: 1.5 },
  };
  return {
    traces: [...lines, ...marks.filter((mark) => mark.x.length)],
    layout: { xaxis, yaxis: scale.axis, shapes: [contractLine] },
    table: [
      ["", "largest error"],
      ...points.map((point) => [point.label, scoreText(point.score, report)]),
    ],
  };
}
