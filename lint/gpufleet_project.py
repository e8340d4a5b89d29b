"""A project's YAML files, and the files that their includes and roles name."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml

_NOT_THE_PROJECTS = ("ansible_collections", "node_modules", "site-packages")
_VARIABLE = r"\{\{ *([\w.]+) *\}\}"
_FOLDERS = r"\{\{ *(?:playbook_dir|role_path) *\}\}/"


class Node(dict[str, Any]):
    """A mapping that knows its line."""

    line = 0


class _Loader(yaml.SafeLoader):
    """It reads any tag, such as !vault, as if it were not there."""


def _node(loader: _Loader, node: Any) -> Node:
    made = Node(loader.construct_mapping(node, deep=True))
    made.line = node.start_mark.line + 1
    return made


_Loader.add_constructor("tag:yaml.org,2002:map", _node)
_Loader.add_multi_constructor("!", lambda _loader, _tag, node: node.value if isinstance(node.value, str) else None)


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def filled(value: Any, variables: Mapping[str, Any], depth: int = 4) -> Any:
    """Put in the variables that stand alone between braces. Any other template stays as it is."""
    if isinstance(value, Mapping):
        return {key: filled(each, variables, depth) for key, each in value.items()}
    if isinstance(value, list):
        return [filled(each, variables, depth) for each in value]

    def value_of(match: re.Match[str]) -> Any:
        found: Any = variables
        for key in match[1].split("."):
            found = found.get(key) if isinstance(found, Mapping) else None
        return match[0] if found is None else filled(found, variables, depth - 1)

    if not (isinstance(value, str) and depth):
        return value
    whole = re.fullmatch(_VARIABLE, value)
    return value_of(whole) if whole else re.sub(_VARIABLE, lambda match: str(value_of(match)), value)


class Project:
    def __init__(self, root: Path) -> None:
        self.root = root
        self._loaded: dict[Path, Any] = {}
        self.files = sorted(self._yaml_files())
        self._roles = {file.parents[1] for file in self.files if file.parent.name in ("tasks", "meta", "handlers")}
        inventory = [self.load(file) for file in self.files if {"group_vars", "host_vars"} & {*file.parts[-3:-1]}]
        self.inventory_variables = {key: it for each in inventory if isinstance(each, Node) for key, it in each.items()}

    def load(self, file: Path) -> Any:
        """Give the file's data. ansible-lint itself reports one that cannot be read."""
        if file not in self._loaded:
            try:
                self._loaded[file] = yaml.load(file.read_bytes(), _Loader)
            except (OSError, ValueError, yaml.YAMLError):
                self._loaded[file] = None
        return self._loaded[file]

    def find(self, name: object, folders: Iterable[Path]) -> list[Path]:
        """Find the files that an include may mean, in the first folder that has any. A template stands for any text."""
        pattern = "*".join(map(glob.escape, re.split(r"\{\{.*?\}\}", re.sub(_FOLDERS, "", str(name)))))
        if pattern == "*":
            return []
        found = (glob.glob(os.path.join(glob.escape(str(each)), pattern)) for each in (*folders, self.root))
        return sorted(Path(path).resolve() for path in next(filter(None, found), []) if os.path.isfile(path))

    def role(self, name: object, near: Path) -> Path | None:
        """Find a role by its name or its path. Of several with one name, the nearest is meant."""
        last = re.split(r"[./]", str(name).rstrip("/"))[-1]
        same = [each for each in self._roles if each.name in (last, str(name))]
        return max(same, key=lambda each: len(os.path.commonpath([each, near])), default=None)

    def role_of(self, file: Path) -> Path | None:
        return next((each for each in file.parents if each in self._roles and each != self.root), None)

    def part_of(self, role: Path, folder: str, name: object = "main") -> list[Path]:
        found = (self.find(f"{name}{suffix}", [role / folder]) for suffix in (".yml", ".yaml", ""))
        return [file for file in next(filter(None, found), []) if role in file.parents]

    def _yaml_files(self) -> Iterator[Path]:
        for folder, folders, names in os.walk(self.root):
            folders[:] = [each for each in folders if not each.startswith(".") and each not in _NOT_THE_PROJECTS]
            yield from (Path(folder, name).resolve() for name in names if name.endswith((".yml", ".yaml")))
