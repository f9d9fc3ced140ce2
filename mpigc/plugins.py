"""Users' own code, named in a job as `file.py:name` or `package.module:name`."""

import importlib
import importlib.util
import inspect
import re
import sys
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from mpigc.errors import InputError, suggest

_REFERENCE = re.compile(r"(.+\.py|[A-Za-z_][\w.]*):[A-Za-z_]\w*", re.DOTALL)


def is_reference(text: str) -> bool:
    return _REFERENCE.fullmatch(text) is not None


def load(reference: str) -> Any:
    """Import what `reference` names. This runs the user's code: never call it to read a run."""
    location, name = reference.rsplit(":", 1)
    module = _import_file(Path(location)) if location.endswith(".py") else _import(location)
    if not hasattr(module, name):
        public = [known for known in vars(module) if not known.startswith("_")]
        raise InputError(f"{location} defines no {name!r}. {suggest(name, public)}")
    return getattr(module, name)


def call(reference: str, *arguments: Any, **options: Any) -> Any:
    """Call what `reference` names. Options that do not fit its signature are bad input."""
    function = load(reference)
    try:
        inspect.signature(function).bind(*arguments, **options)
    except TypeError as mismatch:
        raise InputError(
            f"{reference} cannot be called with {len(arguments)} arguments and the options "
            f"{sorted(options)}: {mismatch}."
        ) from None
    return function(*arguments, **options)


def _import(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as missing:
        raise InputError(
            f"Cannot import {name}: {missing}. Install it, or name a file as 'file.py:name'."
        ) from None


def _import_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise InputError(f"{path} does not exist. Paths are relative to the job file.")
    return _run_file(path, path.read_bytes())


@cache
def _run_file(path: Path, source: bytes) -> ModuleType:
    """Run each version of a file once. In a notebook, it may be edited between two jobs."""
    spec = importlib.util.spec_from_file_location(f"mpigc_user_{len(sys.modules)}", path)
    assert spec is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    sys.path.append(str(path.parent))  # the file may import its neighbours, as a script would
    # Python's cached bytecode would miss an edit that keeps the file's size and second.
    exec(compile(source, path, "exec"), vars(module))
    return module
