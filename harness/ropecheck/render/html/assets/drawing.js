// Drawing the charts that the page names, and showing their numbers.

const CHARTS = {
  heatMap,
  byPosition,
  frequencies,
  histogram,
  sweep,
  statuses,
  history: ({ history }, context) => overRuns(history, context),
  largest: ({ trend }, context) => overRuns(trend, context),
};

/** A figure inside a case's row is about that case, and any other about the whole run. */
async function chartOf(element) {
  const row = element.closest("tbody");
  const report = await runOf(element);
  const context = { report, colours: palette(), width: element.clientWidth };
  return CHARTS[element.dataset.chart](row ? report.cases[row.id] : report, context);
}

async function draw(element) {
  const plotly = await loadPlotly();
  const plot = element.querySelector(".plot");
  if (!plot.checkVisibility()) return; // it was closed while plotly loaded
  const { traces, layout } = await chartOf(element);
  const colours = palette();
  const common = {
    width: plot.clientWidth,
    height: plot.clientHeight,
    margin: { l: 56, r: 12, t: 30, b: 40 },
    paper_bgcolor: colours.card,
    plot_bgcolor: colours.card,
    font: { family: getComputedStyle(plot).fontFamily, size: 12, color: colours.muted },
    hoverlabel: { bgcolor: colours.card, bordercolor: colours.muted, font: { color: colours.ink } },
    dragmode: false,
    showlegend: true,
    legend: { orientation: "h", x: 0, y: 1.01, yanchor: "bottom", traceorder: "normal" },
  };
  await plotly.react(
    plot,
    traces,
    { ...common, ...layout },
    { displayModeBar: false, showTips: false },
  );
  element.dataset.drawn = "";
}

/** Draw, or draw anew, every chart in `root` that is not folded away. */
function drawAll(root) {
  const shown = [...root.querySelectorAll("[data-chart]")].filter((element) =>
    element.checkVisibility(),
  );
  return Promise.all(shown.map(draw));
}

async function showNumbers(element) {
  const [head, ...rows] = (await chartOf(element)).table;
  const table = document.createElement("table");
  const add = (section, texts, tag) =>
    section
      .insertRow()
      .append(
        ...texts.map((textContent) => Object.assign(document.createElement(tag), { textContent })),
      );
  add(table.createTHead(), head, "th");
  const body = table.createTBody();
  for (const row of rows) add(body, row, "td");
  element.querySelector(".numbers .scroll").replaceChildren(table);
}
