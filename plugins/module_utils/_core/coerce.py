"""Lists and mappings as people type them, and named tuples as plain data."""

from __future__ import annotations

import ast
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from .errors import OptionError

Argv = tuple[str, ...]


def decoded(option: str, value: object) -> object:
    """Parse a list or a mapping that came as one string, as it does ad hoc and from an INI inventory."""
    if not isinstance(value, str) or not value.lstrip().startswith(("[", "{")):
        return value
    for parse in (json.loads, ast.literal_eval):
        try:
            return parse(value.strip())
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
    raise OptionError(option, "starts like a list or a mapping but is not valid JSON; quote each name in it")


def as_list(option: str, value: object) -> list[Any]:
    """A list from a list, from one item, or from words parted by commas or spaces."""
    value = decoded(option, value)
    if value is None:
        return []
    items: list[Any] = []
    for item in value if isinstance(value, (list, tuple)) else [value]:
        items.extend(item.replace(",", " ").split() if isinstance(item, str) else [item])
    return items


def as_bool(option: str, value: object) -> bool:
    text = str(value).strip().lower()
    if text not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise OptionError(option, f"{value!r} is not true or false")
    return text in ("true", "yes", "on", "1")


def as_mapping(option: str, value: object, example: str, secret: bool = False) -> Mapping[str, Any]:
    """A mapping from a mapping, from words such as `cpus=4,gpus=1`, or from a list of such assignments."""
    value = decoded(option, value)
    words = as_list(option, value) if isinstance(value, str) else value
    if isinstance(words, list) and all(isinstance(word, str) and "=" in word for word in words):
        return dict(word.split("=", 1) for word in words)
    if value is not None and not isinstance(value, Mapping):
        raise OptionError(option, f"{'its value' if secret else repr(value)} is not a mapping such as {example}")
    return value or {}


def as_argv(option: str, words: object) -> Argv:
    if not isinstance(words, Sequence) or isinstance(words, str) or not words:
        raise OptionError(option, 'a command is a list of words, since no shell splits it: ["make", "all"]')
    for word in words:
        # YAML has already turned `true` or `1.10` into something that does not print as it was typed.
        if isinstance(word, bool) or not isinstance(word, (str, int)) or "\0" in str(word):
            shown = f"the word {word!r}" if isinstance(word, (bool, float)) else "a word"  # Others can hold a secret.
            raise OptionError(option, f"{shown} is not plain text; quote it")
    return tuple(map(str, words))


def check_keys(option: str, entry: Mapping[str, Any], required: Sequence[str], optional: Sequence[str] = ()) -> None:
    known = (*required, *optional)
    for key in entry:
        if key not in known:
            raise OptionError(option, f"unknown key {key!r}; the keys are {', '.join(known)}")
    for key in required:
        if entry.get(key) is None:
            raise OptionError(option, f"an entry has no {key}")


def stripped(value: object) -> str | None:
    """A name, or None where it is absent or blank."""
    return None if value is None else str(value).strip() or None


def as_yaml(text: str) -> str:
    """Quote a value that somebody will paste, unless YAML takes it for text as it is."""
    is_word = re.fullmatch(r"[A-Za-z][\w.-]*|[0-9]+[MG]iB", text, re.ASCII)
    return text if is_word and not re.fullmatch("(?i)y|n|yes|no|on|off|true|false|null", text) else json.dumps(text)


def plain(value: Any) -> Any:
    """Convert it to dicts and lists all the way down, as JSON and Ansible want them."""
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return {name: plain(item) for name, item in zip(value._fields, value)}
    if isinstance(value, (list, tuple)):
        return [plain(item) for item in value]
    if isinstance(value, dict):
        return {name: plain(item) for name, item in value.items()}
    return value
