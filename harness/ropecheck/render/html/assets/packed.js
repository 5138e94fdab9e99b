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

/** What chart_data.py wrote, with each case's panel. */
const loadReport = once(() => unpack("data").json());

const loadPlotly = once(async () => {
  const script = document.createElement("script");
  script.textContent = await unpack("plotly").text();
  document.head.append(script);
  return window.Plotly;
});
