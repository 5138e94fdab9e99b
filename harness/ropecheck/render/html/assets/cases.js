// The table of cases: sorting, filtering, and opening a case. Each case is one <tbody>.

const caseTable = document.getElementById("table");
const caseRows = [...caseTable.tBodies];
const textFilter = document.getElementById("filter");
const statusFilters = [...document.querySelectorAll("#statuses input")];
const collator = new Intl.Collator("en", { numeric: true });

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
  const keyed = caseRows.map((row) => ({ row, key: sortKey(row, heading.cellIndex) }));
  keyed.sort(
    (a, b) => sign * (typeof a.key === "string" ? collator.compare(a.key, b.key) : a.key - b.key),
  );
  for (const { row } of keyed) caseTable.append(row);
}

/** A case stays if its status is ticked, and each word is in its row's text or starts its id. */
function applyFilters() {
  const words = textFilter.value.toLowerCase().split(/\s+/).filter(Boolean);
  const ticked = statusFilters.filter((box) => box.checked).map((box) => box.value);
  for (const row of caseRows) {
    const cells = [...row.rows[0].cells].slice(0, 3);
    const text = cells.map((cell) => cell.textContent.toLowerCase()).join(" ");
    const matches = (word) =>
      text.includes(word) || (word.length >= 6 && row.id.startsWith(`case-${word}`));
    row.hidden = !(ticked.includes(row.dataset.status) && words.every(matches));
  }
  const shown = caseRows.filter((row) => !row.hidden).length;
  document.getElementById("shown").textContent = `${figure(shown)} of ${figure(caseRows.length)}`;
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
  const report = await loadReport();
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
async function followLink() {
  const row = caseRows.find((each) => new URL(`#${each.id}`, location).hash === location.hash);
  if (!row) return;
  if (row.hidden) {
    textFilter.value = "";
    for (const box of statusFilters) box.checked = true;
    applyFilters();
  }
  await openCase(row);
  row.scrollIntoView();
  opener(row).focus({ preventScroll: true });
  await drawAll(row);
}

/** Move the focus to the next case that is shown, down (1) or up (-1). */
function focusNeighbour(row, step) {
  const shown = [...caseTable.tBodies].filter((each) => !each.hidden);
  const next = shown[shown.indexOf(row) + step];
  if (next) opener(next).focus();
}
