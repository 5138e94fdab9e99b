"""At build time, copy plotly.js and its licence out of the plotly package.

HTML reports embed that one script. Taking it here keeps the rest of plotly out of users' installs.
"""

import gzip
import sys
from importlib.metadata import files
from pathlib import Path


def file_of_plotly(name: str) -> bytes:
    (path,) = (path for path in files("plotly") or () if path.name == name)
    return path.read_binary()


def main(out: Path) -> None:
    out.mkdir(exist_ok=True)
    (out / "plotly.min.js.gz").write_bytes(gzip.compress(file_of_plotly("plotly.min.js"), mtime=0))
    (out / "LICENSE.txt").write_bytes(file_of_plotly("LICENSE.txt"))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
