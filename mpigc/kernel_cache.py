"""Numba's disk cache, mended for many ranks that start at once.

Numba's own has three faults here. Processes that save different signatures at the same time can
give them one file, and later run the wrong code. An edit to a callee in another file goes
unnoticed. And every rank compiles for itself. Here each signature has a file that is named after
all of its sources, and one rank compiles while the others wait.
"""

import os
import stat
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from hashlib import blake2b
from pathlib import Path
from typing import Any

import numba
from numba.core import caching
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys

_PATIENCE = 60  # seconds to wait for another rank's compiler, which may have been frozen


def cache_on_disk(dispatcher: Any) -> None:
    """Give a Numba function the cache. Its folder is looked for only when it is first called."""
    _sources(dispatcher.py_func.__module__)  # now, while the files still match what was imported
    compile_alone = dispatcher.compile

    def compile_once(signature: Any) -> Any:
        with global_compiler_lock, ExitStack() as stack:
            with suppress(RuntimeError):  # nowhere to write: compile in every process
                dispatcher._cache = store = _Cache(dispatcher.py_func)
                stack.enter_context(store.turn(signature, dispatcher.targetctx.codegen()))
            return compile_alone(signature)

    dispatcher.compile = compile_once


class _TemporaryLocator(caching.InTreeCacheLocator):
    """The last resort, where both the install and the home folder are read-only."""

    def get_cache_path(self) -> str:
        return str(Path(tempfile.gettempdir(), f"mpigc-kernels-{os.getuid()}"))

    def ensure_cache_path(self) -> None:
        folder = Path(self.get_cache_path())
        folder.mkdir(0o700, exist_ok=True)
        found = folder.lstat()
        if found.st_uid != os.getuid() or found.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
            raise PermissionError(f"another user could put code in {folder}")


class _Implementation(caching.CompileResultCacheImpl):
    _locator_classes = [*caching.CompileResultCacheImpl._locator_classes, _TemporaryLocator]  # noqa: RUF012


class _Files(caching.IndexDataCacheFile):
    """Numba's data files without its index: one for each key, named `function.key.sources.nbc`."""

    def __init__(self, folder: str, function: Any) -> None:
        self._name = f"{function.__module__}.{function.__name__}"
        self._folder, self._module = folder, function.__module__
        super().__init__(folder, self._name, None)

    def path(self, key: Any) -> Path:
        key = _digest(repr((key, numba.__version__, sys.version)).encode())
        return Path(self._folder, f"{self._name}.{key}.{_sources(self._module)}.nbc")

    def load(self, key: Any) -> Any:
        with suppress(Exception):  # a missing or damaged file is compiled again
            return self._load_data(self.path(key).name)

    def save(self, key: Any, code: Any) -> None:
        with suppress(OSError):  # a full disk only costs the next start its compile time
            self._save_data(self.path(key).name, code)


class _Cache(caching.FunctionCache):
    _impl_class = _Implementation

    def __init__(self, function: Any) -> None:
        super().__init__(function)
        self._cache_file: Any = _Files(self.cache_path, function)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Numba's own first imports all that it needs to compile, which is a fifth of a start."""
        rtsys.initialize(target_context)
        return self._load_overload(sig, target_context)

    @contextmanager
    def turn(self, signature: Any, codegen: Any) -> Iterator[None]:
        """Wait for whoever is compiling this signature. The lock saves time, and nothing else."""
        path = self._cache_file.path(self._index_key(signature, codegen))
        with ExitStack() as stack:
            if not path.exists():
                from filelock import FileLock

                with suppress(OSError, NotImplementedError):  # timed out, or no locks here
                    stack.enter_context(FileLock(f"{path}.lock", timeout=_PATIENCE))
            yield


def _digest(content: bytes) -> str:
    return blake2b(content, digest_size=8).hexdigest()


@cache
def _sources(module: str) -> str:
    """Fingerprint a module, and all modules of its package that it takes functions from."""
    package, found = module.partition(".")[0] + ".", [module]
    for name in found:
        for value in list(vars(sys.modules[name]).values()):
            home = str(getattr(value, "__module__", "")) if not isinstance(value, type) else ""
            if home.startswith(package) and home not in found:
                found.append(home)
    files = [Path(str(sys.modules[name].__file__)) for name in sorted(found)]
    return _digest(b"".join(file.read_bytes() for file in files))
