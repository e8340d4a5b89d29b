"""Cheaper imports from a zip: the one in which Ansible ships a module, or a zipapp of this code.

To learn a module's file name, zipimport compiles the module and throws the code away; then it compiles
it again to run it. For a gate, that is more time than reading the host takes.
"""

from __future__ import annotations

import gc
import os
import sys
import zipimport

_LAYERS = ("_model", "_read", "_judge", "_act", "_cli")


class _SourceImporter(zipimport.zipimporter):
    """For a folder that holds no packages."""

    def get_filename(self, fullname: str) -> str:
        return os.path.join(self.archive, self.prefix, fullname.rpartition(".")[2] + ".py")


def compile_once() -> None:
    if isinstance(getattr(__spec__, "loader", None), zipimport.zipimporter):
        gc.disable()  # Imports make no garbage. The caller turns it on again.
        for layer in _LAYERS:
            folder = os.path.join(os.path.dirname(__file__), layer)
            sys.path_importer_cache[folder] = _SourceImporter(folder)
