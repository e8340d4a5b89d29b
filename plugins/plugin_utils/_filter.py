"""What the filters share."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from ansible.errors import AnsibleFilterError

from ..module_utils._core.errors import OptionError


@contextlib.contextmanager
def naming_errors() -> Iterator[None]:
    try:
        yield
    except OptionError as error:
        raise AnsibleFilterError(str(error)) from None
