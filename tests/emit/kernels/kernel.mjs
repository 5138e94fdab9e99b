// As kernel.c, in float64 throughout.
const p = process.argv.slice(2).map(Number);
const [test, kind, width, start, dim, interleaved, base, factor, original, a, b, m, fault, bits] = p;
const float = new Float32Array(1);
const word = new Uint32Array(float.buffer);

function rounded(value, kept) {
  float[0] = value;
  word[0] = ((word[0] + ((1 << (24 - kept)) >> 1)) >>> (24 - kept)) << (24 - kept);
  return float[0];
}

function frequency(i, position) {
  const isLong = position + 1 > original;
  const stretch = kind === 2 && isLong ? (factor * (position + 1)) / original - (factor - 1) : 1;
  const theta = base * stretch ** (dim / (dim - 2));
  const plain = theta ** ((-2 * i) / dim);
  const slow = fault === 1 ? (theta * factor) ** ((-2 * i) / dim) : plain / factor;
  if (kind === 5) return plain / p[14 + i + (isLong ? dim / 2 : 0)];
  if (kind === 6) return i < a ? slow : 0;
  const weights = [0, 1, 0, (i - a) / (b - a), (b - (original * plain) / (2 * Math.PI)) / (b - a)];
  const w = Math.min(Math.max(weights[kind], 0), 1);
  return slow * w + plain * (1 - w);
}

function rope(x, heads, position) {
  const tables = fault === 2 ? 11 : bits;
  for (let i = 0; i < dim / 2; i++) {
    const angle = position * frequency(i, position);
    const [c, s] = [rounded(m * Math.cos(angle), tables), rounded(m * Math.sin(angle), tables)];
    for (let head = 0; head < heads; head++) {
      const first = head * width + start + (interleaved ? 2 * i : i);
      const second = first + (interleaved ? 1 : dim / 2);
      const [x0, x1] = [x[first], x[second]];
      x[first] = rounded(x0 * c - x1 * s, bits);
      x[second] = rounded(x0 * s + x1 * c, bits);
    }
  }
  if (fault === 3 && position === 200) x[0] = NaN;
  if (fault === 4) x[x.length - 1] = 5;
}

const emitted = await import(`./test${test}.mjs`);
await emitted[p.some(Number.isNaN) ? "ropecheckTestServe" : "ropecheckTest"](rope);
