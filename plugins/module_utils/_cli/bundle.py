"""This code as a zipapp, for a host to run where there is no Ansible."""

from __future__ import annotations

import ast
import importlib.util
import io
import marshal
import zipfile
from collections.abc import Callable, Iterator
from pathlib import PurePosixPath
from typing import Any

_PREFIX = __name__.removesuffix("_cli.bundle")
# zipimport opens the file anew for each read. Through a descriptor it stays whole when it is replaced or removed.
# A reader's fork lets go of that descriptor, and so can import none of this code.
_MAIN = """\
import os, sys
sys.path[0] = "/proc/self/fd/%d" % os.open(sys.path[0], os.O_RDONLY)
from gpufleet._payload import compile_once, imports_are_done
compile_once()
from gpufleet.{entry} import main
imports_are_done()
sys.exit(main(sys.argv[1:]))
"""
_UNCHECKED = (1).to_bytes(4, "little") + bytes(8)  # A .pyc that is not compared with its source.


def bundle(main: Callable[..., int], compiled: bool = False) -> bytes:
    """Pack the file of `main`, and all that it imports. Another Python than this one ignores what is `compiled`."""
    entry = main.__module__.removeprefix(_PREFIX)
    files = {"__main__": _MAIN.format(entry=entry)}
    for name, source in sorted(_sources(entry, _sources("_payload", {})).items()):
        file = PurePosixPath("gpufleet", *name.split("."))
        files.update({f"{folder}/__init__": "" for folder in file.parents if folder.name})
        files[str(file)] = source
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as zipped:
        for path, source in files.items():
            zipped.writestr(zipfile.ZipInfo(f"{path}.py"), source)
            if compiled:
                code = marshal.dumps(compile(source, f"{path}.py", "exec", dont_inherit=True))
                zipped.writestr(zipfile.ZipInfo(f"{path}.pyc"), importlib.util.MAGIC_NUMBER + _UNCHECKED + code)
    return archive.getvalue()


def is_same_bundle(one: bytes, other: bytes) -> bool:
    """Whether they have the same source for the same Python. The compiled code can differ from run to run."""

    def essence(data: bytes) -> list[bytes]:
        with zipfile.ZipFile(io.BytesIO(data)) as zipped:
            files = [zipped.read(name)[: 4 if name.endswith(".pyc") else None] for name in zipped.namelist()]
        return [data.partition(b"\n")[0], *files]

    try:
        return essence(one) == essence(other)
    except zipfile.BadZipFile:
        return False


def _sources(name: str, found: dict[str, str]) -> dict[str, str]:
    """Collect the file's source and all that it imports.

    The collection's files import each other in no other way than with a relative `from ... import`.
    """
    if name not in found:
        found[name] = _source(name)
        for node in _imports(ast.parse(found[name])):
            package = (_PREFIX + name).rpartition(".")[0]
            target = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            is_package = hasattr(importlib.import_module(target), "__path__")
            for each in [f"{target}.{alias.name}" for alias in node.names] if is_package else [target]:
                _sources(each.removeprefix(_PREFIX), found)
    return found


def _imports(tree: ast.AST) -> Iterator[ast.ImportFrom]:
    """Find the relative imports, at any depth. Expressions hold none, and are most of a tree."""
    for node in ast.iter_child_nodes(tree):
        if isinstance(node, ast.ImportFrom) and node.level:
            yield node
        elif not isinstance(node, ast.expr):
            yield from _imports(node)


def _source(name: str) -> str:
    spec: Any = importlib.import_module(_PREFIX + name).__spec__  # Mitogen has no source of what is not loaded.
    return str(spec.loader.get_source(spec.name))
