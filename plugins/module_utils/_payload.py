"""Cheaper imports from a zip: the one in which Ansible ships a module, or a zipapp of this code.

Ansible ships source, so most of what a gate costs is compiling. docs/benchmarks.md says what each trick buys.
"""

from __future__ import annotations

import atexit
import gc
import importlib.util
import os
import sys
import zipimport
from importlib.machinery import ModuleSpec
from types import ModuleType

_ROOT = os.path.dirname(__file__) + os.sep
_IS_ZIPPED = isinstance(getattr(__spec__, "loader", None), zipimport.zipimporter)  # Mitogen's process is not ours.


class _SourceImporter(zipimport.zipimporter):
    is_lazy = False

    def __init__(self, path: str) -> None:
        if not path.startswith(_ROOT):
            raise ImportError(path)  # The next of sys.path_hooks is asked.
        super().__init__(path)

    def get_filename(self, fullname: str) -> str:
        """To learn this, zipimport would compile the file and throw the code away."""
        file = fullname.rpartition(".")[2] + ("/__init__.py" if self.is_package(fullname) else ".py")
        return os.path.join(self.archive, self.prefix, file)

    def find_spec(self, fullname: str, target: ModuleType | None = None) -> ModuleSpec | None:
        try:
            is_package = self.is_package(fullname)
        except zipimport.ZipImportError:
            return None
        spec = importlib.util.spec_from_loader(fullname, self, is_package=is_package)
        if spec and self.is_lazy and not is_package:
            spec.loader = importlib.util.LazyLoader(self)  # type: ignore[arg-type]
        return spec

    # Python 3.9's zipimport lacks these two.
    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        exec(self.get_code(module.__name__), vars(module))


def compile_once() -> None:
    if _IS_ZIPPED:
        gc.disable()  # Imports make no garbage. `imports_are_done` turns it on again.
        sys.path_hooks.insert(0, _SourceImporter)


def compile_on_first_use() -> None:
    """From here on `from . import file` compiles nothing. What a host never needs, it then never compiles, and
    each reader compiles its own code in its own fork. The zip must stay in place, so this is for short runs alone.
    """
    _SourceImporter.is_lazy = True


def imports_are_done() -> None:
    """The readers fork, and from then on every page that the collector touches has to be copied."""
    if _IS_ZIPPED:
        gc.freeze()
        gc.enable()


def skip_the_teardown(code: int) -> None:
    """Once Ansible's wrapper has cleared up, leave without freeing every object of the interpreter."""
    if _IS_ZIPPED:
        atexit.register(os._exit, code)
        atexit.register(sys.stdout.flush)  # The last to be registered is the first to run.
