"""This code as a zipapp, for a host to run where there is no Ansible."""

from __future__ import annotations

import ast
import importlib.util
import io
import marshal
import re
import zipfile
from collections.abc import Callable
from typing import Any

_PREFIX = __name__.removesuffix("_cli.bundle")
_IMPORT = re.compile(r"^ *from (\.\.?)([\w.]*) import \(?([\w, ]*)", re.MULTILINE)
# Collecting garbage during the imports, and tidying up at the exit, would be a fifth of a gate's time.
_MAIN = """\
import gc, os, sys
from gpufleet._payload import compile_once
compile_once()
from gpufleet.{entry} import main
gc.set_threshold(50_000)
gc.enable()
os._exit(main(sys.argv[1:]))
"""
_UNCHECKED = (1).to_bytes(4, "little") + bytes(8)  # A .pyc that is not compared with its source.


def bundle(main: Callable[..., int], compiled: bool = False) -> bytes:
    """The file of `main`, and all that it imports. Another Python than this one ignores what is `compiled`."""
    entry = main.__module__.removeprefix(_PREFIX)
    files = {"__main__": _MAIN.format(entry=entry)}
    files.update({"gpufleet/__init__": "", "gpufleet/_payload": _source("_payload")})
    for name, source in sorted(_sources(entry, {}).items()):
        files[f"gpufleet/{name.partition('.')[0]}/__init__"] = ""
        files[f"gpufleet/{name.replace('.', '/')}"] = source
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as zipped:
        for path, source in files.items():
            zipped.writestr(zipfile.ZipInfo(f"{path}.py"), source)
            if compiled:
                code = marshal.dumps(compile(_untyped(source), f"{path}.py", "exec", dont_inherit=True))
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


def _untyped(source: str) -> ast.Module:
    """Without its annotations. NamedTuple would compile each of them anew at every start."""
    tree = ast.parse(source)
    tree.body = [node for node in tree.body if getattr(node, "module", None) != "__future__"]
    for node in ast.walk(tree):
        if isinstance(node, ast.AnnAssign):
            node.annotation = ast.Name("object", ast.Load())
        elif isinstance(node, ast.arg):
            node.annotation = None
        elif isinstance(node, ast.FunctionDef):
            node.returns = None
    return ast.fix_missing_locations(tree)


def _sources(name: str, found: dict[str, str]) -> dict[str, str]:
    """The layers import each other relatively, and in no other way than `from ... import`."""
    if name not in found:
        found[name] = _source(name)
        for dots, module, names in _IMPORT.findall(found[name]):
            target = module if dots == ".." else f"{name.partition('.')[0]}.{module}".rstrip(".")
            for each in [target] if "." in target else [f"{target}.{file}" for file in names.replace(",", " ").split()]:
                _sources(each, found)
    return found


def _source(name: str) -> str:
    spec: Any = importlib.import_module(_PREFIX + name).__spec__  # Mitogen has no source of what is not loaded.
    return str(spec.loader.get_source(spec.name))
