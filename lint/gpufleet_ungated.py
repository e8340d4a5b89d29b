"""The ansible-lint rule gpufleet-ungated. See docs/lint.md."""

from __future__ import annotations

import functools
import re
from pathlib import Path
from typing import Any

from ansiblelint.rules import AnsibleLintRule
from gpufleet_project import Project
from gpufleet_walk import Walk

PATTERNS = ".gpufleet-heavy"


class UngatedRule(AnsibleLintRule):
    """Heavy work needs a gate before it."""

    id = "gpufleet-ungated"
    description = "An image build, a GPU container or a model server that starts beside a model can wedge the host."
    severity = "HIGH"
    tags = ["gpufleet"]  # noqa: RUF012
    version_changed = "0.3.0"

    @property
    def url(self) -> str:
        return (Path(__file__).resolve().parents[1] / "docs/lint.md").as_uri()

    def matchtask(self, task: Any, file: Any = None) -> bool | str:
        root, path = Path(self.options.project_dir if self.options else "."), Path(file.abspath).resolve()
        try:
            walk = _walk(root.resolve())
        except re.error as error:
            return f"{PATTERNS} has {error.pattern!r}, which is no regular expression: {error.msg}."
        walk.begin_at(path)  # It may lie outside the project.
        why = walk.ungated.get((path, task.line))
        return bool(why) and f"{why} Make it a guarded_command, or put gpufleet.admission.admit before it."


@functools.cache
def _walk(root: Path) -> Walk:
    lines = (root / PATTERNS).read_text("utf-8-sig").splitlines() if (root / PATTERNS).exists() else []
    patterns = [re.compile(line.strip()).pattern for line in lines if line.strip() and not line.startswith("#")]
    return Walk(Project(root), patterns)
