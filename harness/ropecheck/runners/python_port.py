"""Ports that are Python functions."""

import importlib
import importlib.util
import sys
import traceback
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from operator import attrgetter
from pathlib import Path
from typing import Any

from ropecheck.calls import PortFailure
from ropecheck.errors import InputError, Unsupported
from ropecheck.runners.buffers import Frame
from ropecheck.runners.frameworks import shares_memory, to_numpy, transfer_for
from ropecheck.runners.local import Kernel, Result
from ropecheck.runners.traits import declared_traits
from ropecheck.spec import RopeSpec

_OWN_FILES = str(Path(__file__).parent)


def describe(error: BaseException) -> str:
    """The exception, and the innermost place in the port's code that it passed through."""
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith((_OWN_FILES, "<frozen"))
        and "importlib" not in frame.filename
    ]
    own = [frame for frame in frames if "site-packages" not in frame.filename] or frames
    where = f" (at {Path(own[-1].filename).name}:{own[-1].lineno})" if own else ""
    return f"{type(error).__name__}: {error}".removesuffix(": ") + where


def load_function(target: str, name: str) -> Callable[..., Any]:
    """Import `name` from a module or a .py file, as `python -m` or `python file.py` would."""
    try:
        if target.endswith(".py"):
            module = _import_file(Path(target))
        else:
            sys.path.insert(0, str(Path.cwd()))
            module = importlib.import_module(target)
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        package, _, extra = target.rpartition(".")
        if package == "rope_ports.adapters" and isinstance(error, ModuleNotFoundError):
            raise InputError(f"{error}; pip install 'ropecheck[{extra}]'") from error
        raise InputError(f"cannot be imported: {describe(error)}") from error
    try:
        function: Callable[..., Any] = attrgetter(name)(module)
    except AttributeError as error:
        raise InputError(f"{target} has no function {name!r}") from error
    if not callable(function):
        raise InputError(f"{name} is a {type(function).__name__}, not a function")
    return function


def _import_file(path: Path) -> Any:
    if not path.is_file():
        raise InputError("no such file")
    path = path.resolve()
    sys.path.insert(0, str(path.parent))
    loader = SourceFileLoader("ropecheck_port", str(path))
    spec = importlib.util.spec_from_loader(loader.name, loader)
    assert spec is not None
    module = sys.modules[loader.name] = importlib.util.module_from_spec(spec)
    # Not through the bytecode cache, which misses an edit of the same size in the same second.
    exec(loader.source_to_code(path.read_bytes(), str(path)), module.__dict__)
    return module


def python_kernel(function: Callable[..., Any], overrides: dict[str, Any]) -> Kernel:
    traits = declared_traits(function).loaded(overrides)
    try:
        transfer_of = transfer_for(traits.framework, traits.device)
    except InputError:
        raise
    except Exception as error:
        on = f" on {traits.device}" if traits.device else ""
        raise InputError(f"cannot use {traits.framework}{on}: {error}") from error

    def invoke(frame: Frame, spec: RopeSpec) -> list[Result]:
        try:
            send, fetch = transfer_of(frame)
            given = (send(frame.q), send(frame.k))
            angles = map(send, frame.tables or (frame.positions,))
            out = frame.out and (send(frame.out[0]), send(frame.out[1]))
            returned = function(*given, *angles, spec, **({"out": out} if out else {}))
            fetch()
            return _results((out or given) if returned is None else returned, given)
        except (Unsupported, PortFailure):
            raise
        except SystemExit as error:
            raise PortFailure("exited", f"called exit({error.code!r})") from error
        except Exception as error:
            raise PortFailure("raised", f"raised {describe(error)}") from error

    return Kernel(traits, invoke)


def _results(returned: Any, given: tuple[Any, Any]) -> list[Result]:
    if not isinstance(returned, tuple | list) or len(returned) != 2:
        size = f" of {len(returned)}" if isinstance(returned, tuple | list) else ""
        what = type(returned).__name__ + size
        raise PortFailure("shape", f"returned a {what}; expected (q, k) or None")
    results = []
    for name, value, argument in zip("qk", returned, given, strict=True):
        array = to_numpy(value)
        if array is None:
            what = type(value).__name__
            raise PortFailure("dtype", f"came back as a {what}; expected an array", name)
        results.append(Result(array, shares_memory(value, argument)))
    return results
