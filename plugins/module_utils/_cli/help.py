"""What `--help` prints."""

from __future__ import annotations

import textwrap
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

from .._core.options import Options
from .flag_help import FLAG_HELP
from .flags import spelt

_WIDTH, _COLUMN = 100, 28


class Page(NamedTuple):
    summary: str
    usage: str
    text: str
    example: str
    common: str = ""  # The flags that come first.
    own: Mapping[str, str] = {}  # The help of the flags that mean something else to this verb.


_PAGES = {
    "status": Page(
        "Show who occupies this host.",
        "[FLAGS]",
        "It changes nothing, and exits 0 whatever it finds.",
        "gpufleet status --need-memory 48GiB",
        "need_memory",
        {"need_memory": "SIZE Also say whether this much fits."},
    ),
    "admit": Page(
        "Ask whether there is room, and answer with the exit code.",
        "[FLAGS]",
        "It exits 0 admitted, 1 queued, 2 overloaded, 3 memory short, 5 occupied, 6 not read, 7 not owner. It "
        "reserves nothing, so use run for the work itself.",
        "gpufleet admit --need-memory 48GiB && echo there is room",
        "need_memory need_gpu_memory exclusive wait",
        {"wait": "TIME Ask again for this long."},
    ),
    "run": Page(
        "Run a command once there is room, and end it before it can wedge the host.",
        "[FLAGS] -- COMMAND [ARGUMENTS]",
        "It shows the command's output and exits with its code, or with 75 if it is refused, 137 if it is ended, and "
        "69 if the model does not come back. Ctrl-C stops the job, and a hang-up lets it run on.",
        "sudo gpufleet run --vacate --need-memory 48GiB -- make",
        "need_memory vacate wait detach interactive name exclusive env chdir max_runtime user",
    ),
    "jobs": Page(
        "List the jobs that run, wait, or have lately ended.",
        "[--all]",
        "A job that has ended is shown to its caller and to root.",
        "gpufleet jobs",
        "all",
    ),
    "logs": Page(
        "Print a job's output.",
        "[-f] JOB",
        "JOB is a job's name, its id, or the start of its id.",
        "gpufleet logs -f train",
        "follow",
    ),
    "cancel": Page(
        "End a job that runs or waits.",
        "JOB",
        "A job that runs gets SIGTERM, and SIGKILL ten seconds later.",
        "gpufleet cancel train",
    ),
    "hold": Page(
        "Stop the model, and keep it down for a while.",
        "--duration TIME [FLAGS]",
        "Your own jobs may run meanwhile. The model comes back with gpufleet restore, or when the time is up, and not "
        "at a reboot. Holding again extends the hold. It exits 1 if it fails.",
        "sudo gpufleet hold --duration 2h --reason fine-tuning",
        "duration reason open wait",
        {"wait": "TIME Wait this long for a job or another vacate to end."},
    ),
    "switch": Page(
        "Serve another model, by its name.",
        "[FLAGS] MODEL",
        "MODEL is the model of an entry of gpufleet_workloads. If it does not come ready, or at Ctrl-C, the one that "
        "served comes back. It exits 1 if it fails.",
        "sudo gpufleet switch coder",
        "reason wait",
        {"wait": "TIME Wait this long for a job or another vacate to end."},
    ),
    "restore": Page(
        "Bring back what a hold or a vacate has stopped on this host.",
        "[FLAGS]",
        "It first ends the jobs of that hold or vacate. It exits 1 if the model stays down.",
        "sudo gpufleet restore",
        "steal force",
        {"holder": "NAME Act as this holder.", "token": "TOKEN End only the vacate that has this token."},
    ),
    "history": Page(
        "Show what was refused, granted, stopped and restored here.",
        "[FLAGS]",
        "It reads the journal.",
        "sudo gpufleet history --since 7d",
        "since before",
    ),
    "doctor": Page(
        "Check that this host can be read and vacated.",
        "[FLAGS]",
        "It exits 1 if it finds a problem. With --json it prints a report for a bug, which names nobody.",
        "sudo gpufleet doctor",
        "allocate",
    ),
    "metrics": Page(
        "Print this host's state, for Prometheus.",
        "[FLAGS]",
        "It exits 0 even if the host cannot be read, which the metrics then say.",
        "sudo gpufleet metrics --dest /var/lib/prometheus/node-exporter/gpufleet.prom",
        "dest",
    ),
    "slurm-health": Page(
        "Drain this Slurm node while anything else has the host.",
        "[FLAGS]",
        "Slurm runs it as its health check. It resumes the node afterwards, and exits 6 if Slurm does not answer.",
        "sudo gpufleet slurm-health --slurm-node spark-1",
        "slurm_node",
    ),
}


def overview() -> str:
    verbs = "\n".join(f"  {name:<14}{page.summary}" for name, page in _PAGES.items())
    return f"""\
usage: gpufleet VERB [FLAGS]

Keep heavy work from wedging this GPU host. This stops the model, runs make, and brings the model back:

  {_PAGES["run"].example}

Verbs:
{verbs}

gpufleet VERB --help explains a verb, and gpufleet --version prints the release. Bad usage exits 4."""


def help_of(verb: str, options: Options, allowed: Collection[str] | None = None) -> str:
    """Describe the verb. For a member of cli_group, the flags that are not `allowed` are left out."""
    page = _PAGES[verb]
    flags = {name: spec for name, spec in options.items() if allowed is None or name in allowed}
    flags.update({} if verb in ("logs", "metrics") else {"json": {"type": "bool"}})
    common = [name for name in (*page.common.split(), "json") if name in flags]
    example = page.example if allowed is None else page.example.removeprefix("sudo ")
    example = example if allowed is None or "vacate" in allowed else example.replace(" --vacate", "")
    sections = {
        "Flags:": common,
        "Less common flags. Most have their default from the host's gpufleet_ variables:": [
            name for name in flags if name not in common
        ],
    }
    parts = [
        f"usage: gpufleet {verb} {page.usage}",
        textwrap.fill(f"{page.summary} {page.text}", _WIDTH),
        f"Example:\n  {example}",
        *(f"{title}\n{describe_flags(flags, names, page.own)}" for title, names in sections.items() if names),
    ]
    return "\n\n".join(parts)


def describe_flags(options: Options, names: Iterable[str], own: Mapping[str, str] | None = None) -> str:
    return "\n".join(_line(name, options[name], {**FLAG_HELP, **(own or {})}[name]) for name in names)


def _line(name: str, spec: Mapping[str, Any], text: str) -> str:
    value, _space, text = ("", "", text) if spec["type"] == "bool" else text.partition(" ")
    head = "  " + " ".join(filter(None, (f"-{spec['short']}," if "short" in spec else "", spelt(name, spec), value)))
    indent = " " * _COLUMN
    return textwrap.fill(text, _WIDTH, initial_indent=f"{head:<{_COLUMN - 1}} ", subsequent_indent=indent)
