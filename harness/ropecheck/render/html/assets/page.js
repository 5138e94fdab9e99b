// Wiring: clicks, keys, the theme, and what happens when the page opens.

const THEME_KEY = "ropecheck-theme";

function showTheme() {
  document.getElementById("theme").setAttribute("aria-pressed", isDark());
  drawAll(document);
}

/** A sandboxed frame, as some CI servers give an artifact, has no storage: it throws. */
function withStorage(use) {
  try {
    return use(localStorage);
  } catch {
    return null;
  }
}

/** Where the clipboard is out of reach, as on a plain HTTP server, the text is left selected. */
async function copy(button) {
  const code = button.previousElementSibling;
  getSelection().selectAllChildren(code);
  const copying = navigator.clipboard?.writeText(code.textContent) ?? Promise.reject();
  button.textContent = await copying.then(
    () => "Copied",
    () => "Selected",
  );
  setTimeout(() => (button.textContent = "Copy"), 2000);
}

/** Show what the address names: a cell of the grid, a case, or a case inside a cell. */
async function followLink() {
  await showLinkedCell();
  applyFilters();
  showTheme();
  await showLinkedCase();
}

const CLICKS = {
  "#theme": () => {
    const theme = isDark() ? "light" : "dark";
    document.documentElement.style.colorScheme = theme;
    withStorage((storage) => storage.setItem(THEME_KEY, theme));
    showTheme();
  },
  ".copy": copy,
  "[data-first]": sortBy,
  ".case": (line) => toggleCase(line.parentElement),
  // Following a link to where the address already points raises no `hashchange`.
  "a[href^='#']": (link) => link.hash === location.hash && followLink(),
};

document.addEventListener("click", (event) => {
  for (const [selector, act] of Object.entries(CLICKS)) {
    const target = event.target.closest(selector);
    if (target) return act(target);
  }
});

document.addEventListener("keydown", (event) => {
  const textFilter = document.getElementById("filter");
  if (event.ctrlKey || event.metaKey || event.altKey || event.target === textFilter) return;
  const row = event.target.closest("#table > tbody");
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (event.key === "/" && textFilter) {
    textFilter.focus();
  } else if (row && isOpen(row) && event.key === "Escape") {
    closeCase(row);
    opener(row).focus();
  } else if (event.key === "Escape") {
    document.getElementById("back")?.click();
  } else if (row && step && event.target === opener(row)) {
    focusNeighbour(row, step);
  } else {
    return;
  }
  event.preventDefault();
});

// `toggle` does not bubble, so it is caught on its way down.
document.addEventListener(
  "toggle",
  ({ target }) => {
    if (!target.open) return;
    if (target.matches(".numbers")) showNumbers(target.closest("figure"));
    else drawAll(target);
  },
  true,
);

document.addEventListener("input", () => {
  applyFilters();
  drawAll(document.getElementById("table"));
});

let pageWidth = innerWidth;
let redrawing;
addEventListener("resize", () => {
  if (innerWidth === pageWidth) return;
  pageWidth = innerWidth;
  clearTimeout(redrawing);
  redrawing = setTimeout(() => drawAll(document), 100);
});

addEventListener("unhandledrejection", ({ reason }) => {
  const notice = document.getElementById("trouble");
  notice.textContent = `This browser cannot show the details or the charts: ${reason}`;
  notice.hidden = false;
});

addEventListener("hashchange", followLink);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", showTheme);

document.documentElement.classList.add("live");
document.documentElement.style.colorScheme =
  withStorage((storage) => storage.getItem(THEME_KEY)) ?? "";
followLink();
