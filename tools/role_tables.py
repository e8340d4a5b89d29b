"""`make role-tables`: write each role's table of variables into its README, from its argument spec.

A row has the first paragraph of the variable's description. `ansible-doc -t role` shows the others too.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

ROLES = Path(__file__).resolve().parents[1] / "roles"
BEGIN, END = "<!-- make role-tables -->\n", "<!-- end -->\n"


def meaning(option: Mapping[str, Any]) -> str:
    description = option["description"]
    text = description if isinstance(description, str) else description[0]
    if (default := option.get("default", "")) != "":
        text += f" By default C({str(default).lower() if isinstance(default, bool) else default})."
    return re.sub(r"\b[CMOV]\((.*?)\)", r"`\1`", text).replace("|", r"\|")


def table(role: Path) -> str:
    spec = yaml.safe_load((role / "meta/argument_specs.yml").read_text(encoding="utf-8"))
    options = spec["argument_specs"]["main"]["options"]
    rows = "".join(f"| `{name}` | {meaning(option)} |\n" for name, option in options.items())
    return f"| variable | meaning |\n|---|---|\n{rows}"


def readme(role: Path) -> str:
    """The role's README as it should be."""
    before, _begin, rest = (role / "README.md").read_text(encoding="utf-8").partition(BEGIN)
    _stale, end, after = rest.partition(END)
    if not end:
        raise SystemExit(f"{role / 'README.md'} needs the lines {BEGIN.strip()} and {END.strip()} around its table.")
    return f"{before}{BEGIN}\n{table(role)}\n{END}{after}"


def main() -> None:
    for spec in sorted(ROLES.glob("*/meta/argument_specs.yml")):
        role = spec.parents[1]
        (role / "README.md").write_text(readme(role), encoding="utf-8")


if __name__ == "__main__":
    main()
