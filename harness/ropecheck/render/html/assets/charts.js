// The charts. Each takes its subject (a case, or the report) and `{ report, colours, width }`, and
// gives plotly's `traces` and `layout`, and the same numbers as a `table` whose first row is its head.

function byPosition({ map }, context) {
  const points = map.positions.map((range, x) => ({
    x,
    label: `position ${span(range)}`,
    score: map.by_position[x],
  }));
  return scoreChart([{ name: "", points }], positionAxis(map, context), context);
}

function sweep(report, context) {
  const series = report.sweep.map(({ name, points }) => ({
    name,
    points: points.map(([x, label, score]) => ({ x, label, score })),
  }));
  return scoreChart(
    series,
    axis(context.colours, "position", { tickformat: ",d", showgrid: false }),
    context,
  );
}

function histogram({ histogram: counts }, { report, colours }) {
  const most = Math.log10(Math.max(10, ...counts));
  const decades = steps(0, Math.floor(most), 6);
  const bars = {
    type: "bar",
    orientation: "h",
    x: counts.map((count) => count || null),
    y: report.bins,
    text: counts.map(figure),
    textposition: "outside",
    cliponaxis: false,
    marker: { color: colours.accent },
    hoverinfo: "skip",
  };
  return {
    traces: [bars],
    layout: {
      showlegend: false,
      xaxis: axis(colours, "elements", {
        type: "log",
        range: [-0.3, most * 1.5], // room for the longest bar's figure, on a phone too
        tickvals: decades.map((decade) => 10 ** decade),
        ticktext: decades.map(power),
      }),
      yaxis: axis(colours, "ULP", {
        type: "category",
        range: [counts.length - 0.5, -0.5],
        dtick: 1,
        showgrid: false,
      }),
    },
    table: [["ULP", "elements"], ...report.bins.map((bin, index) => [bin, figure(counts[index])])],
  };
}

/** Two curves a thousandth apart look like one, so a strip below them shows their ratio. */
function frequencies({ frequencies: { pairs, expected, recovered } }, { colours }) {
  const all = pairs.map((pair, index) => ({
    pair,
    expected: expected[index],
    recovered: recovered[index],
  }));
  const known = all.filter((each) => each.recovered !== null);
  const words = (each) =>
    [each.pair, each.expected, each.recovered ?? "not shown by this case"].map(String);
  const trace = (points, y, more) => ({
    x: points.map((each) => each.pair),
    y: points.map(y),
    mode: "markers",
    hovertext: points
      .map(words)
      .map(([pair, due, got]) => `pair ${pair}<br>expected ${due}<br>recovered ${got}`),
    hoverinfo: "text",
    ...more,
  });
  const size = (each) => Math.abs(each.recovered);
  const marker = (symbol, colour) => ({ symbol, color: colours[colour], size: 6 });
  const turning = known.filter((each) => each.expected !== 0);
  const ratios = turning.map((each) => each.recovered / each.expected);
  // What is recovered carries the outputs' rounding, which a narrower range would blow up.
  const [low, high] = [Math.min(0.999, ...ratios), Math.max(1.001, ...ratios)];
  const traces = [
    trace(all, (each) => each.expected || null, {
      name: "expected",
      mode: all.length > 1 ? "lines" : "markers",
      line: { color: colours.ink, width: 1.5 },
    }),
    trace(
      known.filter((each) => each.recovered > 0),
      size,
      { name: "recovered", marker: marker("circle-open", "accent") },
    ),
    trace(
      known.filter((each) => each.recovered < 0),
      size,
      { name: "recovered, reversed", marker: marker("diamond-open", "fail") },
    ),
    trace(turning, (_, index) => ratios[index], {
      yaxis: "y2",
      showlegend: false,
      marker: marker("circle-open", "accent"),
    }),
  ];
  const one = {
    type: "line",
    xref: "paper",
    yref: "y2",
    x0: 0,
    x1: 1,
    y0: 1,
    y1: 1,
    layer: "below",
  };
  const note = {
    text: "This case cannot show them: try ropecheck diagnose",
    xref: "paper",
    yref: "paper",
    y: 0.2,
    showarrow: false,
  };
  return {
    traces: traces.filter((each) => each.x.length),
    layout: {
      xaxis: axis(colours, "pair", {
        anchor: "free",
        position: 0,
        showgrid: false,
        tickvals: steps(0, pairs.at(-1), 8),
      }),
      yaxis: axis(colours, "rad / position", {
        type: "log",
        domain: [0.36, 1],
        exponentformat: "power",
        nticks: 5,
      }),
      yaxis2: axis(colours, "ratio", {
        domain: [0, 0.28],
        range: [low - (high - low) / 6, high + (high - low) / 6],
        nticks: 4,
      }),
      shapes: turning.length ? [{ ...one, line: { color: colours.ink, width: 1 } }] : [],
      annotations: known.length ? [] : [note],
    },
    table: [["pair", "expected", "recovered"], ...all.map(words)],
  };
}
