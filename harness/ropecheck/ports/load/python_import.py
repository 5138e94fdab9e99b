"""Importing a user's function from a module or a file."""

import importlib
import importlib.util
import os
import sys
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any

from ropecheck.core.engines import ADAPTERS, ENGINES, import_for_engine
from ropecheck.core.errors import InputError
from ropecheck.ports.process.tracebacks import describe

# A file is loaded under this name, since its own could clash with a module's. See port_file.py.
FILE_MODULE = "ropecheck.ports.load.port_file"
FILE_VARIABLE = "ROPECHECK_PORT_FILE"


def load_function(target: str, name: str) -> Callable[..., Any]:
    """Import `name` from a module or a .py file, as `python -m` or `python file.py` would."""
    if not target.endswith(".py") and "." in target and Path(target).is_file():
        raise InputError(
            "only Python, C and C++ files can be named directly. Build it into a shared library, "
            "and name that as ./library.so:function, or make it a cmd: port"
        )
    try:
        if target.endswith(".py"):
            module = import_file(Path(target))
        else:
            sys.path.insert(0, str(Path.cwd()))
            module = _import_module(target)
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        raise InputError(f"cannot be imported: {describe(error)}") from error
    try:
        function: Callable[..., Any] = attrgetter(name)(module)
    except AttributeError as error:
        raise InputError(f"{target} has no function {name!r}") from error
    if not callable(function):
        raise InputError(f"{name} is a {type(function).__name__}, not a function")
    return function


def _import_module(name: str) -> ModuleType:
    for engine, entry in ENGINES.items():
        if name == f"{ADAPTERS}.{entry.module}":
            return import_for_engine(ADAPTERS, engine)
    return importlib.import_module(name)


def import_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise InputError("no such file")
    path = path.resolve()
    sys.path.insert(0, str(path.parent))
    os.environ[FILE_VARIABLE] = str(path)
    loader = SourceFileLoader(FILE_MODULE, str(path))
    spec = importlib.util.spec_from_loader(loader.name, loader)
    assert spec is not None
    module = sys.modules[loader.name] = importlib.util.module_from_spec(spec)
    # Not through the bytecode cache, which misses an edit of the same size in the same second.
    exec(loader.source_to_code(path.read_bytes(), str(path)), module.__dict__)
    return module
