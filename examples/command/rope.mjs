// A JavaScript function as a command. From this folder:
//
//   ropecheck run --model qwen3-8b --contract rounding \
//     --port "cmd:node rope.mjs {requests} {replies}"
import { openSync, readSync, writeFileSync } from "node:fs";

// The function under test: it rotates the heads of one token in place.
function rope(x, position, headDim, rotaryDim, theta) {
  const pairs = rotaryDim / 2;
  for (let i = 0; i < pairs; i++) {
    const angle = position * theta ** (-i / pairs);
    const [c, s] = [Math.cos(angle), Math.sin(angle)];
    for (let at = i; at < x.length; at += headDim) {
      const [x0, x1] = [x[at], x[at + pairs]];
      x[at] = x0 * c - x1 * s;
      x[at + pairs] = x0 * s + x1 * c;
    }
  }
}

// A call must have the first of these, and none of the second.
const PLAIN =
  "dtype=float32 positions=int64 pairing=half output_pairing=half rotary_offset=0 direction=1";
const EXTRAS = / (scaling|axes|exponents|op|norm|query_scale|tables)[.=]/;

const requests = openSync(process.argv[2], "r");
const replies = openSync(process.argv[3], "w");

function read(size) {
  const bytes = new Uint8Array(size);
  for (let done = 0, more; done < size; done += more) {
    more = readSync(requests, bytes, done, size - done);
    if (more === 0) process.exit(0);
  }
  return bytes;
}

for (;;) {
  let line = "";
  while (!line.endsWith("\n")) line += String.fromCharCode(read(1)[0]);
  const words = line.trim().split(" ");
  const call = Object.fromEntries(words.map((word) => word.split("=")));
  const { buffer } = read(+call.bytes);
  if (
    !PLAIN.split(" ").every((it) => words.includes(it)) ||
    EXTRAS.test(line)
  ) {
    writeFileSync(replies, "unsupported only unscaled halves in float32\n");
    continue;
  }
  const positions = new BigInt64Array(buffer, 0, +call.tokens);
  const values = new Float32Array(buffer, positions.byteLength);
  let at = 0;
  for (const heads of [+call.q_heads, +call.kv_heads]) {
    for (const position of positions) {
      const x = values.subarray(at, (at += heads * call.head_dim));
      rope(x, Number(position), +call.head_dim, +call.rotary_dim, +call.theta);
    }
  }
  writeFileSync(replies, "ok\n");
  writeFileSync(replies, values);
}
