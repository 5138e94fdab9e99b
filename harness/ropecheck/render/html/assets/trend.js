// The charts of a trend. They take and give the same as those in charts.js.

const PATTERNS = { fail: "", error: "x", xfail: "/", skip: "-", pass: "." };

/** Each run's file, commit and date. Those of the first run that was worse always show. */
function runAxis(firstWorse, { report, colours, width }) {
  const labels = report.trend.ticks.map((lines) => lines.map(tail).join("<br>"));
  return labelAxis(colours, "run", labels, width, firstWorse ?? 0);
}

/** A line at the first run that was worse, and one where a regression that lasts began later. */
function regressionLines({ firstWorse, stillWorse }, { colours }) {
  const line = (name, step, dash) => ({
    type: "line",
    name,
    showlegend: true,
    ...{ yref: "paper", y0: 0, y1: 1, x0: step, x1: step },
    line: { color: colours.fail, dash, width: 1.5 },
  });
  const lines = firstWorse === null ? [] : [line("first worse", firstWorse, "dot")];
  if (stillWorse > firstWorse) lines.push(line("still worse since", stillWorse, "solid"));
  return lines;
}

/** `history` is that of one case, or the trend of the whole run. */
function overRuns(history, context) {
  const { labels } = context.report.trend;
  const points = history.scores.map((score, x) => ({ x, label: labels[x], score }));
  const chart = scoreChart([{ name: "", points }], runAxis(history.firstWorse, context), context);
  chart.layout.shapes.push(...regressionLines(history, context));
  return chart;
}

function statuses({ trend }, context) {
  const { colours } = context;
  const present = trend.statuses.filter(({ counts }) => counts.some(Boolean));
  return {
    traces: present.map(({ status, symbol, counts }) => ({
      type: "bar",
      name: `${symbol} ${status}`,
      y: counts,
      marker: {
        color: colours[status],
        pattern: {
          shape: PATTERNS[status],
          fgcolor: colours[status],
          bgcolor: colours.card,
          solidity: 0.35,
          size: 6,
        },
        line: { color: colours[status], width: 1 },
      },
      hovertext: counts.map(
        (count, index) => `${plain(trend.labels[index])}<br>${status}: ${count}`,
      ),
      hoverinfo: "text",
    })),
    layout: {
      barmode: "stack",
      bargap: 0.35,
      xaxis: runAxis(trend.firstWorse, context),
      yaxis: axis(colours, `${context.report.noun}s`),
      shapes: regressionLines(trend, context),
    },
    table: [
      ["run", ...present.map(({ status }) => status)],
      ...trend.labels.map((label, index) => [
        label,
        ...present.map(({ counts }) => figure(counts[index])),
      ]),
    ],
  };
}
