// The heat map of error over position and pair.

// Lightness moves one way along both ramps, and jumps between them, at the contract's limit.
// So in grey, too, a cell is the worse the more it stands out from the page.
const RAMPS = {
  light: {
    within: ["#eaf2fb", "#c3dbf4"],
    above: ["#f7a23b", "#ea6a2c", "#c73a45", "#8d2067", "#45105f"],
  },
  dark: {
    within: ["#1d2937", "#233d5c"],
    above: ["#94337f", "#cf4760", "#f27a3a", "#fbb833", "#fcf3a4"],
  },
};

/** The ends and the stops of a colour scale over log10 of the score. */
function heatScale(logs, limit) {
  const { within, above } = RAMPS[isDark() ? "dark" : "light"];
  // A cell is a power of two times the limit, so none lies between the limit and twice the limit.
  const edge = limit ? Math.log10(limit * Math.SQRT2) : Math.min(0, ...logs) - 0.1;
  const zmin = limit ? Math.min(edge - 1, ...logs) : edge;
  const zmax = Math.max(edge + 1, ...logs);
  const split = (edge - zmin) / (zmax - zmin);
  const stops = (ramp, from, to) =>
    ramp.map((colour, index) => {
      const share = index / (ramp.length - 1);
      return [from * (1 - share) + to * share, colour];
    });
  return {
    zmin,
    zmax,
    colorscale: [...(limit ? stops(within, 0, split) : []), ...stops(above, split, 1)],
  };
}

function colourBar({ zmin, zmax }, report) {
  const { limit } = report.contract;
  const edge = Math.log10(limit * Math.SQRT2);
  const clear = (decade) => Math.abs(decade - edge) > (zmax - zmin) / 12;
  const decades = steps(Math.ceil(zmin), Math.floor(zmax), 5).filter(clear);
  return {
    title: { text: report.unit },
    tickvals: [...decades, ...(limit ? [edge] : [])],
    ticktext: [...decades.map(power), "<b>limit</b>"],
    thickness: 10,
    outlinewidth: 0,
    xpad: 4,
    ypad: 0,
  };
}

/** `grid[position][pair]`: null where unchecked, else the score rounded up to the next level. */
function decode(map, report) {
  return map.cells.map((row) =>
    [...row].map((letter) => {
      const level = report.letters[letter] ?? null;
      return level === null || level >= report.unbounded ? level : level * map.unit;
    }),
  );
}

function heatMap({ map }, context) {
  const { report, colours, width } = context;
  const grid = decode(map, report);
  const size = map.pairs_per_column;
  const pairs = grid[0].map((_, index) => [
    index * size,
    Math.min(map.pairs, (index + 1) * size) - 1,
  ]);
  const cells = pairs.map((range, y) =>
    map.positions.map((positions, x) => {
      const [score, where] = [grid[x][y], `position ${span(positions)}, pair ${span(range)}`];
      const text = scoreText(score, report, "≤ ");
      return { x, y, score, text, kind: kindOf(score, report), hover: `${where}<br>${text}` };
    }),
  );
  const z = cells.map((row) =>
    row.map((cell) => (["above", "within"].includes(cell.kind) ? Math.log10(cell.score) : null)),
  );
  const logs = z.flat().filter((value) => value !== null);
  const scale = heatScale(logs, report.contract.limit);
  const heat = {
    type: "heatmap",
    z,
    ...scale,
    showscale: logs.length > 0,
    colorbar: colourBar(scale, report),
    hovertext: cells.map((row) => row.map((cell) => cell.hover)),
    hoverinfo: "text",
    hoverongaps: false,
  };
  const markSize = Math.min(9, 170 / pairs.length);
  const marks = ["zero", "unchecked", "unbounded"].map((kind) => {
    const own = cells.flat().filter((cell) => cell.kind === kind);
    const { name, symbol, colour } = MARKS[kind];
    return {
      name,
      mode: "markers",
      x: own.map((cell) => cell.x),
      y: own.map((cell) => cell.y),
      marker: {
        symbol,
        color: colours[kind === "zero" ? "muted" : colour],
        size: markSize * { zero: 0.5, unchecked: 0.9, unbounded: 1.3 }[kind],
      },
      hovertext: own.map((cell) => cell.hover),
      hoverinfo: "text",
    };
  });
  const rows = steps(0, pairs.length - 1, 8);
  const frame = { showgrid: false, showline: true, mirror: true };
  return {
    traces: [heat, ...marks.filter((mark) => mark.x.length)],
    layout: {
      xaxis: { ...positionAxis(map, { colours, width: width - 60 }), ...frame },
      yaxis: axis(colours, "pair", {
        range: [-0.5, pairs.length - 0.5],
        tickvals: rows,
        ticktext: rows.map((index) => `${pairs[index][0]}`),
        ...frame,
      }),
    },
    table: [
      ["position", ...pairs.map((range) => `pair ${span(range)}`)],
      ...map.positions.map((positions, x) => [span(positions), ...cells.map((row) => row[x].text)]),
    ],
  };
}
