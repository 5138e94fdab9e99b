"""The files that are installed beside the compiled reference."""

from pathlib import Path

from ropecheck import _native

# Not this module's own directory: in an editable install the two differ.
_DATA = Path(_native.__file__).parent / "_data"
BUNDLED_CASES = _DATA / "cases" / "bundled"
PLOTLY_JS = _DATA / "plotly" / "plotly.min.js.gz"
C_SOURCES = _DATA / "c"
