"""Cheaper imports from a zip: the one in which Ansible ships a module, or a zipapp of this code.

Ansible ships source, so most of what a gate costs is compiling. docs/benchmarks.md says what each trick buys.
"""

from __future__ import annotations

import atexit
import contextlib
import gc
import importlib.util
import marshal
import mmap
import os
import sys
import typing
import zipimport
import zlib
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from types import CodeType, ModuleType

_ROOT = os.path.dirname(__file__) + os.sep
_IS_ZIPPED = isinstance(getattr(__spec__, "loader", None), zipimport.zipimporter)  # Mitogen's process is not ours.

# What a gate needs on a host with no lease and no record, in the order of use, less the files that it begins with.
GATE_FILES = """
    _os/children _os/proc _core/figures _os/system _os/processes _workloads/readers _workloads/systemd/reader
    _options/request _gpu/gpus _workloads/systemd/systemctl _gate/stored _gate/admission _gpu/driver _gpu/nvml
    _gpu/nvidia_smi _state/state_file _os/cgroups _gate/demand _gate/memory _state/job_names _state/ledger
    _gate/occupants _gate/reading _gate/verdict _gate/messages _gate/events _core/text
"""
# The later half of what a lease imports.
LEASE_FILES = """
    _os/children _gpu/nvidia_smi _gpu/nvml _os/proc _workloads/readers _workloads/commands/reader
    _workloads/systemd/reader _os/cgroups _workloads/systemd/systemctl _workloads/containers/reader
    _workloads/containers/owners _workloads/containers/container _workloads/containers/engine _state/ledger_file
    _state/state_file _state/record_file _os/machine _gate/events _leases/lease_facts _leases/arbiter
    _leases/ending _leases/partial _leases/preemption _leases/place _leases/store _leases/options
"""


class _Slot:
    """Memory through which a fork hands over one compiled file. There is no lock: a checksum tells when it is whole."""

    def __init__(self) -> None:
        self._memory = mmap.mmap(-1, 1 << 16)

    def put(self, code: CodeType) -> None:
        data = marshal.dumps(code)
        self._memory.write(len(data).to_bytes(4, "big") + zlib.crc32(data).to_bytes(4, "big") + data)

    def get(self) -> CodeType | None:
        size, checksum = (int.from_bytes(self._memory[at : at + 4], "big") for at in (0, 4))
        data = self._memory[8 : 8 + size]
        return marshal.loads(data) if data and zlib.crc32(data) == checksum else None


_slots: dict[str, _Slot] = {}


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
        slot = _slots.get(self.get_filename(module.__name__))
        with _unchecked_annotations():
            exec((slot and slot.get()) or self.get_code(module.__name__), vars(module))


@contextlib.contextmanager
def _unchecked_annotations() -> Iterator[None]:
    """NamedTuple would compile the annotation of each field, only to see that it is an expression."""
    names = vars(typing)
    check, names["_type_check"] = names.get("_type_check"), lambda annotation, *_message, **_flags: annotation
    try:
        yield
    finally:
        names["_type_check"] = check


def compile_once() -> None:
    if _IS_ZIPPED:
        gc.disable()  # Imports make no garbage. `imports_are_done` turns it on again.
        sys.path_hooks.insert(0, _SourceImporter)


def compile_on_first_use() -> None:
    """From here on `from . import file` compiles nothing, so a host never compiles what it does not need.

    The zip must stay in place, so this is for short runs alone.
    """
    _SourceImporter.is_lazy = True


def compile_ahead(files: str) -> None:
    """A fork compiles these on another processor. Nothing waits for it: what it has not reached is compiled here."""
    if not _IS_ZIPPED:
        return
    with contextlib.suppress(OSError):
        _slots.update({f"{_ROOT}{file}.py": _Slot() for file in files.split()})
        if os.fork() == 0:
            try:
                archive = _SourceImporter(_ROOT)
                for path, slot in _slots.items():
                    slot.put(compile(archive.get_data(path), path, "exec", dont_inherit=True))
            finally:
                os._exit(0)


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
