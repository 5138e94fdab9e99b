"""Write cffi's sources at build time: the extension's C, and the port interface's declarations."""

import re
import sys
from pathlib import Path

from cffi import FFI

HERE = Path(__file__).parent
HEADERS = ("reference.h", "fast.h", "exit_guard.h", "float_mode.h", "../oracle_c/score.h")


def declarations(header: str) -> str:
    """A header's text without the preprocessor lines, which cffi cannot read."""
    text = (HERE / header).read_text(encoding="utf-8")
    text = re.sub(r"#ifdef __cplusplus.*?#endif", "", text, flags=re.DOTALL)
    return re.sub(r"^#.*$", "", text, flags=re.MULTILINE)


def main(out: Path) -> None:
    interface = declarations("ropecheck.h")

    port = FFI()
    port.cdef(interface)
    port.set_source("ropecheck._port_abi", None)
    port.emit_python_code(str(out / "_port_abi.py"))

    native = FFI()
    native.cdef(re.sub(r"int ropecheck_port\w*\(.*\);", "", interface))
    native.cdef("".join(map(declarations, HEADERS)))
    native.set_source("ropecheck._native", "\n".join(f'#include "{name}"' for name in HEADERS))
    native.emit_c_code(str(out / "_native.c"))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
