"""The manual is short, its links lead somewhere, and its messages and variables are the code's."""

import ast
import re
import runpy
from collections import Counter

import pytest

from lab.image import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")), *sorted(ROOT.glob("roles/*/README.md"))]
ROLE_TABLES = runpy.run_path(str(ROOT / "tools/role_tables.py"))


def prose(page):
    return re.sub(r"(?ms)^ *```.*?^ *```", "", page.read_text())


def anchors(page):
    """As GitHub makes them from the headings."""
    seen = Counter()
    for heading in re.findall(r"(?m)^#+ +(.*?) *$", prose(page)):
        anchor = re.sub(r"\]\(.*?\)|[^\w\- ]", "", heading.lower()).replace(" ", "-")
        yield f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor
        seen[anchor] += 1


def broken_links(page):
    text = re.sub(r"`[^`]*`", "", prose(page))
    for link in (*re.findall(r"\]\(([^)\s]+)", text), *re.findall(r"(?m)^\[[^]]+\]: +(\S+)", text)):
        path, _hash, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not (re.match(r"\w+:", link) or (target.exists() and (not anchor or anchor in anchors(target)))):
            yield link


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_relative_link_resolves(page):
    assert list(broken_links(page)) == []


def test_a_missing_page_or_anchor_is_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# The `--rm` flag\n## Twice\n## Twice\n```sh\n# comment [a](code.md)\n```\n"
        "[a](#the---rm-flag) [`b`](page.md#twice-1) [c](https://example.org/#x) `[d](span.md)`\n"
        "[e](#comment) [two\nlines](gone.md) ![f](gone.png) [g](page.md#twice-2)\n\n[h]: other.md\n"
    )
    assert list(broken_links(page)) == ["#comment", "gone.md", "gone.png", "page.md#twice-2", "other.md"]


def test_the_manual_has_at_most_30000_words():
    """As `wc -w` counts them."""
    assert sum(len(page.read_text().split()) for page in PAGES) <= 30_000


def test_the_readme_leads_to_every_page():
    table = (ROOT / "README.md").read_text().partition("## Documentation")[2]
    assert [page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in table] == []


@pytest.mark.parametrize("role", sorted(ROOT.glob("roles/*")), ids=lambda role: role.name)
def test_a_roles_table_is_that_of_its_argument_spec(role):
    assert (role / "README.md").read_text() == ROLE_TABLES["readme"](role), "run make role-tables"


def test_a_stale_table_is_replaced_and_a_missing_one_is_refused(tmp_path):
    begin, end = ROLE_TABLES["BEGIN"], ROLE_TABLES["END"]
    (tmp_path / "meta").mkdir()
    (tmp_path / "meta/argument_specs.yml").write_text(
        "argument_specs: {main: {options: {a: {description: [Use C(x|y)., More.], default: false}}}}"
    )
    (tmp_path / "README.md").write_text(f"Before\n{begin}stale\n{end}After\n")
    table = "| variable | meaning |\n|---|---|\n| `a` | Use `x\\|y`. By default `false`. |\n"
    assert ROLE_TABLES["readme"](tmp_path) == f"Before\n{begin}\n{table}\n{end}After\n"
    (tmp_path / "README.md").write_text("No table\n")
    with pytest.raises(SystemExit, match="needs the lines"):
        ROLE_TABLES["readme"](tmp_path)


def as_a_play_reads(part):
    """The text of one part of an f-string, or a mark where it varies."""
    call = getattr(part, "value", None)
    if isinstance(call, ast.Call) and ast.unparse(call.func) in ("option", "either"):
        part = call.args[0]
    return part.value if isinstance(part, ast.Constant) else "\0"


def strings_of_the_code():
    """Each f-string gives its fixed parts. Docstrings and the modules' documentation are no messages."""
    for path in ROOT.glob("plugins/**/*.py"):
        nodes = list(ast.walk(ast.parse(path.read_text())))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        texts = (node.value for node in nodes if isinstance(node, ast.Constant) and node not in docstrings)
        yield from (text for text in texts if isinstance(text, str) and not text.startswith("\n"))
        yield from ("".join(map(as_a_play_reads, node.values)) for node in nodes if isinstance(node, ast.JoinedStr))


def test_each_message_that_troubleshooting_quotes_is_in_the_code():
    """Those of its tables, where `...` is what varies. The lab checks the whole messages of its examples."""
    page = prose(ROOT / "docs/troubleshooting.md")
    rows = "".join(re.findall(r"(?m)^\| message \|.*\n\|[-|]+\n((?:\|.*\n)+)", page)).splitlines()
    assert rows == re.findall(r"(?m)^\| `.*", page) != []
    messages = [message for row in rows for message in re.findall(r"`(.*?)`", row.split(" | ")[0])]
    code = "\0".join(strings_of_the_code())
    assert [message for message in messages if not all(part.strip() in code for part in message.split("..."))] == []
