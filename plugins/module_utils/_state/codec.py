"""Between the values in memory and the JSON in a file.

A file has only the keys that its codec lists, so a new field in memory changes no format. A key that the codec does
not know is passed over, and a missing one takes its default. A change that older code must not pass over needs a
new version, and a migration.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

Data = dict[str, Any]


class Codec(NamedTuple):
    read: Callable[[Any], Any]
    write: Callable[[Any], Any]


class Migration(NamedTuple):
    """From one version of a file's data to the next, and back for as long as older code must read it."""

    up: Callable[[Data], Data]
    down: Callable[[Data], Data]


AS_IS = Codec(lambda data: data, lambda value: value)


def fields(kind: Callable[..., Any], plain: str, **nested: Codec) -> Codec:
    """Make a codec for a named tuple, or None. `plain` names the fields that JSON holds as they are."""
    codecs = {**dict.fromkeys(plain.split(), AS_IS), **nested}

    def read(data: Data) -> Any:
        return kind(**{name: codecs[name].read(item) for name, item in data.items() if name in codecs})

    def write(value: Any) -> Data:
        return {name: codec.write(getattr(value, name)) for name, codec in codecs.items()}

    return _or_none(read, write)


def stored_as(codec: Codec, keys: Mapping[str, str]) -> Codec:
    """Give some fields other names in the file. `keys` has the file's key for each of them."""
    names = {key: name for name, key in keys.items()}
    return _or_none(
        lambda data: codec.read({names.get(key, key): item for key, item in data.items()}),
        lambda value: {keys.get(name, name): item for name, item in codec.write(value).items()},
    )


def each(codec: Codec = AS_IS) -> Codec:
    """Make a codec for a tuple, or None."""
    return _or_none(lambda data: tuple(map(codec.read, data)), lambda values: list(map(codec.write, values)))


def _or_none(read: Callable[[Any], Any], write: Callable[[Any], Any]) -> Codec:
    return Codec(
        lambda data: None if data is None else read(data), lambda value: None if value is None else write(value)
    )
