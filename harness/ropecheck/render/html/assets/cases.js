// The table of cases: sorting, filtering, and opening a case. Each case is one <tbody>.

const collator = new Intl.Collator("en", { numeric: true });
const SHORTEST_ID = 6;

function caseRows() {
  return [...document.querySelectorAll("#table > tbody")];
}

function sortKey(row, column) {
  const cell = row.rows[0].cells[column];
  const { key } = cell.dataset;
  if (key === undefined) return (cell.querySelector("button") ?? cell).textContent;
  return key === "inf" ? Number.MAX_VALUE : Number(key);
}

function sortBy(heading) {
  const opposite = { ascending: "descending", descending: "ascending" };
  const order = opposite[heading.getAttribute("aria-sort")] ?? heading.dataset.first;
  for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", order);
  const sign = order === "ascending" ? 1 : -1;
  const keyed = caseRows().map((row) => ({ row, key: sortKey(row, heading.cellIndex) }));
  keyed.sort(
    (a, b) => sign * (typeof a.key === "string" ? collator.compare(a.key, b.key) : a.key - b.key),
  );
  for (const { row } of keyed) heading.closest("table").append(row);
}

/**
 * Whether a row has every term of the search. "layer 7" is one term, which finds a row that covers
 * that layer, such as "layers 0-11". Any other is in the row's text, or starts an id.
 */
function isFound(row, search) {
  const { layers, ids, findings } = row.dataset;
  const cells = [...row.rows[0].cells].slice(0, 3).map((cell) => cell.textContent);
  const text = [...cells, findings].join(" ").toLowerCase();
  const hasLayer = (layer) => layers.split(" ").includes(layer);
  const hasId = (word) =>
    word.length >= SHORTEST_ID && ids.split(" ").some((id) => id.startsWith(word));
  return [...search.toLowerCase().matchAll(/\blayers?\s+(\d+)(?!\S)|\S+/g)].every(([term, layer]) =>
    layer && layers ? hasLayer(layer) : text.includes(term) || hasLayer(term) || hasId(term),
  );
}

/** A case stays if the search finds it, and its box is ticked in each group of boxes. */
function applyFilters() {
  const search = document.getElementById("filter")?.value;
  if (search === undefined) return;
  const unticked = [...document.querySelectorAll(".boxes input:not(:checked)")];
  const rows = caseRows();
  for (const row of rows) {
    const excludes = (box) => row.dataset[box.closest(".boxes").dataset.field] === box.value;
    row.hidden = unticked.some(excludes) || !isFound(row, search);
  }
  // A row of several layers counts as that many results, as it does in the headline.
  const count = (some) => some.reduce((sum, row) => sum + Number(row.dataset.count), 0);
  const shown = count(rows.filter((row) => !row.hidden));
  document.getElementById("shown").textContent = `${figure(shown)} of ${figure(count(rows))}`;
  document.getElementById("none").hidden = shown > 0;
}

function opener(row) {
  return row.rows[0].querySelector("button");
}

function isOpen(row) {
  return opener(row).getAttribute("aria-expanded") === "true";
}

async function openCase(row) {
  opener(row).setAttribute("aria-expanded", "true");
  const report = await runOf(row);
  if (!isOpen(row) || row.rows.length > 1) return;
  const panel = row.insertRow();
  panel.className = "panel";
  const cell = panel.insertCell();
  cell.colSpan = row.rows[0].cells.length;
  // This is panel.html, rendered with the same escaping as the rest of the page.
  cell.innerHTML = report.cases[row.id].panel;
}

function closeCase(row) {
  opener(row).setAttribute("aria-expanded", "false");
  for (const plot of row.querySelectorAll("[data-drawn] .plot")) window.Plotly.purge(plot);
  row.rows[1]?.remove();
}

async function toggleCase(row) {
  if (isOpen(row)) return closeCase(row);
  await openCase(row);
  await drawAll(row);
}

/** Open the case that the address names, even if the filters hide it. */
async function showLinkedCase() {
  const isLinked = (id) => new URL(`#${id}`, location).hash === location.hash;
  // A link to one layer leads to the row that covers it, in whichever run it was made.
  const covers = (row) =>
    row.dataset.ids.split(" ").some((id) => isLinked(row.id.replace(/case-.*/s, () => `case-${id}`)));
  const row = caseRows().find((each) => isLinked(each.id)) ?? caseRows().find(covers);
  if (!row) return;
  if (row.hidden) {
    document.getElementById("filter").value = "";
    for (const box of document.querySelectorAll(".boxes input")) box.checked = true;
    applyFilters();
  }
  await openCase(row);
  row.scrollIntoView();
  opener(row).focus({ preventScroll: true });
  await drawAll(row);
}

/** Move the focus to the next case that is shown, down (1) or up (-1). */
function focusNeighbour(row, step) {
  const shown = caseRows().filter((each) => !each.hidden);
  const next = shown[shown.indexOf(row) + step];
  if (next) opener(next).focus();
}
