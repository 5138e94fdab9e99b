"""What a run records about the machine."""

import os
import platform
import re
from contextlib import suppress
from pathlib import Path

import numpy as np

from ropecheck import __version__
from ropecheck.reference import BEST_ISA, ISA_NAMES
from ropecheck.results import Environment


def environment(compiler: str, flags: str) -> Environment:
    system = os.uname()
    return Environment(
        ropecheck=__version__,
        python=platform.python_version(),
        numpy=np.__version__,
        platform=f"{system.sysname} {system.release} {system.machine}",
        cpu=_cpu() or system.machine,
        simd=ISA_NAMES[BEST_ISA],
        libc=" ".join(platform.libc_ver()).strip() or "unknown",
        compiler=compiler,
        flags=flags,
    )


def _cpu() -> str | None:
    with suppress(OSError), Path("/proc/cpuinfo").open() as info:
        if named := re.search(r"^model name\s*: (.+)", info.read(4096), re.MULTILINE):
            return named[1]
    return None
