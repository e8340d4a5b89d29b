"""Cheaper imports from a zip: the one in which Ansible ships a module, or a zipapp of this code.

Ansible ships source, so most of what a gate costs is compiling. docs/benchmarks.md has the figures.
"""

from __future__ import annotations

import gc
import os
import sys
import zipimport

_ROOT = os.path.dirname(__file__) + os.sep
_IS_ZIPPED = isinstance(getattr(__spec__, "loader", None), zipimport.zipimporter)  # Mitogen's process is not ours.


class _SourceImporter(zipimport.zipimporter):
    def __init__(self, path: str) -> None:
        if not path.startswith(_ROOT):
            raise ImportError(path)  # The next of sys.path_hooks is asked.
        super().__init__(path)

    def get_filename(self, fullname: str) -> str:
        """Work out the file's name. To learn it, zipimport would compile the file and throw the code away."""
        file = fullname.rpartition(".")[2] + ("/__init__.py" if self.is_package(fullname) else ".py")
        return os.path.join(self.archive, self.prefix, file)


def compile_once() -> None:
    """Have each file that is imported from now on compiled once, where zipimport would do it twice."""
    if _IS_ZIPPED:
        gc.disable()  # Imports make no garbage. `imports_are_done` turns it on again.
        sys.path_hooks.insert(0, _SourceImporter)


def imports_are_done() -> None:
    """Turn the collector on again, for new objects only. In a reader's fork, each page that it touched is copied."""
    if _IS_ZIPPED:
        gc.freeze()
        gc.enable()
