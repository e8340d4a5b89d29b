"""The running code as a zipapp, so that a host can run it with no controller, and whatever is upgraded meanwhile."""

from __future__ import annotations

import inspect
import io
import sys
import zipfile

from .main import main

_LAYERS = ("_model", "_read", "_judge", "_act", "_cli")
_ENTRY = "import sys\nfrom gpufleet._cli.main import main\nsys.exit(main(sys.argv[1:]))\n"


def bundle() -> bytes:
    """Importing `main` has loaded all that it needs, and the layers import each other relatively."""
    prefix = main.__module__.removesuffix("_cli.main")
    files = {"__main__.py": _ENTRY, "gpufleet/__init__.py": ""}
    for name, module in sorted(sys.modules.items()):
        layer, _dot, file = name.removeprefix(prefix).partition(".")
        if name.startswith(prefix) and layer in _LAYERS and file:
            files[f"gpufleet/{layer}/__init__.py"] = ""
            files[f"gpufleet/{layer}/{file}.py"] = inspect.getsource(module)
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as zipped:
        for path, source in files.items():
            zipped.writestr(zipfile.ZipInfo(path), source)
    return archive.getvalue()
