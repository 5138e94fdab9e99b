// A Java function as a command. From this folder:
//
//   ropecheck run --model qwen3-8b --contract rounding \
//     --port "cmd:java Rope.java {requests} {replies}"
import java.io.*;
import java.nio.*;
import java.util.*;

class Rope {
  // The function under test: it rotates the heads of one token in place.
  static void rope(FloatBuffer x, long position, int headDim, int rotaryDim, double theta) {
    int pairs = rotaryDim / 2;
    for (int i = 0; i < pairs; i++) {
      double angle = position * Math.pow(theta, -i / (double) pairs);
      float c = (float) Math.cos(angle), s = (float) Math.sin(angle);
      for (int at = i; at < x.limit(); at += headDim) {
        float x0 = x.get(at), x1 = x.get(at + pairs);
        x.put(at, x0 * c - x1 * s).put(at + pairs, x0 * s + x1 * c);
      }
    }
  }

  // A call must have the first of these, and none of the second.
  static final String PLAIN =
      "dtype=float32 positions=int64 pairing=half output_pairing=half rotary_offset=0 direction=1";
  static final String EXTRAS = ".* (scaling|axes|exponents|op|norm|query_scale|tables)[.=].*";

  public static void main(String[] paths) throws IOException {
    var requests = new DataInputStream(new BufferedInputStream(new FileInputStream(paths[0])));
    var replies = new FileOutputStream(paths[1]);
    for (String line; (line = readLine(requests)) != null; ) {
      var words = List.of(line.split(" "));
      var call = new HashMap<String, String>();
      for (String word : words) call.put(word.split("=")[0], word.substring(word.indexOf('=') + 1));
      byte[] data = new byte[count(call, "bytes")];
      requests.readFully(data);
      if (!words.containsAll(List.of(PLAIN.split(" "))) || line.matches(EXTRAS)) {
        replies.write("unsupported only unscaled halves in float32\n".getBytes());
        continue;
      }
      var buffer = ByteBuffer.wrap(data).order(ByteOrder.LITTLE_ENDIAN);
      int tokens = count(call, "tokens"), width = count(call, "head_dim"), at = 2 * tokens;
      double theta = Double.parseDouble(call.get("theta"));
      for (int heads : new int[] {count(call, "q_heads"), count(call, "kv_heads")}) {
        for (int token = 0; token < tokens; token++, at += heads * width) {
          FloatBuffer x = buffer.asFloatBuffer().slice(at, heads * width);
          rope(x, buffer.getLong(8 * token), width, count(call, "rotary_dim"), theta);
        }
      }
      replies.write("ok\n".getBytes());
      replies.write(data, 8 * tokens, data.length - 8 * tokens);
    }
  }

  static int count(Map<String, String> call, String key) {
    return Integer.parseInt(call.get(key));
  }

  static String readLine(InputStream in) throws IOException {
    var line = new StringBuilder();
    for (int next; (next = in.read()) != '\n'; line.append((char) next)) {
      if (next < 0) return null;
    }
    return line.toString();
  }
}
