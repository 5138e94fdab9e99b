// What travels gzipped in the page. Each part is unpacked once, when it is first needed.

function once(make) {
  let made;
  return () => (made ??= make());
}

function unpack(name) {
  const text = atob(document.getElementById(`packed-${name}`).textContent);
  const bytes = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) bytes[index] = text.charCodeAt(index);
  return new Response(new Response(bytes).body.pipeThrough(new DecompressionStream("gzip")));
}

const loadedRuns = new Map();

/** What chart_data.py wrote about one run, with each case's panel. */
function loadRun(name) {
  if (!loadedRuns.has(name)) loadedRuns.set(name, unpack(name).json());
  return loadedRuns.get(name);
}

/** The data of the run whose view holds `element`. */
function runOf(element) {
  return loadRun(element.closest("[data-run]").dataset.run);
}

const loadPlotly = once(async () => {
  const script = document.createElement("script");
  script.textContent = await unpack("plotly").text();
  document.head.append(script);
  return window.Plotly;
});
