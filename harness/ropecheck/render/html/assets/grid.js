// A page of many runs shows either its grid or one cell's run. `#cell-3` is the address of a cell,
// and `#cell-3/case-ID` that of a case in it.

const firstView = document.querySelector(".view");
let gridScroll = 0;

function linkedCell() {
  const name = location.hash.slice(1).split("/")[0];
  return name.startsWith("cell-") && document.getElementById(`packed-${name}`) ? name : undefined;
}

function replaceView(view) {
  const shown = document.querySelector(".view");
  for (const plot of shown.querySelectorAll("[data-drawn] .plot")) window.Plotly.purge(plot);
  shown.replaceWith(view);
}

async function showLinkedCell() {
  const name = linkedCell();
  const html = name && (await loadRun(name)).view;
  const shown = document.querySelector(".view");
  if (name !== linkedCell() || (name ? shown.dataset.run === name : shown === firstView)) return;
  if (!name) {
    replaceView(firstView);
    scrollTo(0, gridScroll);
    document.querySelector(`#grid a[href="#${shown.dataset.run}"]`).focus({ preventScroll: true });
    return;
  }
  if (shown === firstView) gridScroll = scrollY;
  // This is run.html, rendered with the same escaping as the rest of the page.
  const holder = Object.assign(document.createElement("div"), { innerHTML: html });
  replaceView(holder.firstElementChild);
  scrollTo(0, 0);
  document.getElementById("back").focus();
}
