// Opens the report of the cell that the address names, so that a cell can be linked to.

const dialog = document.getElementById("report");
let sharedParts;

function unpack(name) {
  const text = atob(document.getElementById(`packed-${name}`).textContent);
  const bytes = Uint8Array.from(text, (character) => character.charCodeAt(0));
  return new Response(new Response(bytes).body.pipeThrough(new DecompressionStream("gzip")));
}

/** In a packed report, a NUL and a digit stand for each part that all reports share. */
async function reportOf(name) {
  const parts = await (sharedParts ??= unpack("shared").json());
  const report = await unpack(name).text();
  return report.replace(/\0(\d)/g, (_, index) => parts[index]);
}

function clearFrame() {
  dialog.querySelector("iframe")?.remove();
}

/** A link to "#case" in the frame would be taken for one into this page. */
function keepLinksInside({ contentWindow }) {
  contentWindow.addEventListener("click", (event) => {
    const link = event.target.closest("a[href^='#']");
    if (!link) return;
    event.preventDefault();
    contentWindow.location.hash = link.getAttribute("href");
  });
}

async function showNamedCell() {
  const name = location.hash.slice(1);
  if (!name.startsWith("cell-") || !document.getElementById(`packed-${name}`)) {
    dialog.close();
    return;
  }
  const report = await reportOf(name);
  const frame = document.createElement("iframe");
  frame.title = "Report";
  frame.srcdoc = report;
  frame.addEventListener("load", () => keepLinksInside(frame));
  clearFrame();
  dialog.append(frame);
  if (!dialog.open) dialog.showModal();
}

dialog.addEventListener("close", () => {
  clearFrame();
  history.replaceState(null, "", location.href.split("#")[0]);
});
addEventListener("hashchange", showNamedCell);
document.documentElement.classList.add("live");
showNamedCell();
