"""Cheaper imports from a zip: the one in which Ansible ships a module, or a zipapp of this code.

To learn a module's file name, zipimport compiles the module and throws the code away; then it compiles
it again to run it. For a gate, that is more time than reading the host takes.
"""

from __future__ import annotations

import gc
import os
import sys
import zipimport

_ROOT = os.path.dirname(__file__) + os.sep


class _SourceImporter(zipimport.zipimporter):
    def __init__(self, path: str) -> None:
        if not path.startswith(_ROOT):
            raise ImportError(path)  # The next of sys.path_hooks is asked.
        super().__init__(path)

    def get_filename(self, fullname: str) -> str:
        file = fullname.rpartition(".")[2] + ("/__init__.py" if self.is_package(fullname) else ".py")
        return os.path.join(self.archive, self.prefix, file)


def compile_once() -> None:
    if isinstance(getattr(__spec__, "loader", None), zipimport.zipimporter):
        gc.disable()  # Imports make no garbage. The caller turns it on again.
        sys.path_hooks.insert(0, _SourceImporter)
