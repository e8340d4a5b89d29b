"""The command's help and its completion."""

import shlex

import pytest

from ansible_collections.gpufleet.admission.plugins.module_utils._cli import completion
from ansible_collections.gpufleet.admission.plugins.module_utils._cli.flag_help import FLAG_HELP
from ansible_collections.gpufleet.admission.plugins.module_utils._cli.flags import spelt
from ansible_collections.gpufleet.admission.plugins.module_utils._cli.help import help_of
from ansible_collections.gpufleet.admission.plugins.module_utils._cli.main import main
from ansible_collections.gpufleet.admission.plugins.module_utils._cli.members import Members
from ansible_collections.gpufleet.admission.plugins.module_utils._cli.verbs import all_verbs, flags_of, parse
from ansible_collections.gpufleet.admission.plugins.module_utils._jobs.listing import JobEntry

VERBS = all_verbs()


@pytest.mark.parametrize("verb", VERBS)
def test_each_verb_has_a_line_in_the_overview_an_example_that_parses_and_a_line_for_each_flag(verb, capfd):
    assert (main(["--help"]), f"\n  {verb} " in capfd.readouterr().out) == (0, True)
    assert main(["help", verb]) == 0
    text = capfd.readouterr().out
    example = shlex.split(text.partition("Example:\n")[2].splitlines()[0].partition("&&")[0].replace("sudo ", ""))
    assert (example[:2], set(parse(example[1:])[0]) <= set(flags_of(verb))) == (["gpufleet", verb], True)
    assert [name for name, spec in VERBS[verb].flags.items() if f" {spelt(name, spec)} " not in text] == []
    assert max(map(len, text.splitlines())) <= 100


def test_no_line_is_left_of_a_flag_that_is_gone():
    assert set(FLAG_HELP) == {name for verb in VERBS for name in flags_of(verb)} - {"help"}


def test_the_common_flags_come_first_and_a_member_sees_only_their_own():
    common, _title, rest = help_of("run", VERBS["run"].flags).partition("Less common flags")
    assert common.partition("Flags:\n")[2].splitlines()[:2] == [
        "  --need-memory SIZE        The most memory that it takes, such as 48GiB.",
        "  --vacate                  Stop the model first, and bring it back once the job has ended.",
    ]
    theirs = help_of("run", VERBS["run"].flags, Members("research", False).flags_of("run"))
    assert ("--preempt" in rest, "--preempt" in theirs, "sudo" in theirs, "--vacate" in theirs) == (
        True,
        False,
        False,
        False,
    )


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["s"], ["slurm-health", "status", "switch"]),
        (["help", "ho"], ["hold"]),
        (["run", "--n"], ["--name", "--need-gpu-memory", "--need-memory", "--no-exclusive", "--no-reclaim-pool"]),
        (["run", "--gpu-check", ""], ["auto", "none", "required"]),
        (["run", "--gpu-check", "="], ["auto", "none", "required"]),
        (["run", "--gpu-check", "=", "r"], ["required"]),
        (["run", "--chdir", ""], []),
        (["run", "--", "--v"], []),
        (["logs", "-f", ""], ["0123456789ab", "old", "train"]),
        (["cancel", ""], ["0123456789ab", "train"]),
        (["switch", "c"], ["chat", "coder"]),
        (["nothing", ""], []),
    ],
)
def test_completion(monkeypatch, words, expected):
    rows = [("train", "running"), ("job-0123456789ab", "waiting"), ("old", "done"), ("a; reboot", "running")]
    jobs = [JobEntry("0123456789ab", *row, "ci", None, 0, "") for row in rows]
    monkeypatch.setattr(completion, "list_jobs", lambda machine: jobs)
    models = [{"unit": name, "model": name} for name in ("chat", "coder", "embed")]
    monkeypatch.setattr(completion, "read_saved", lambda system: {"workloads": models})
    assert completion.completions(None, words) == expected
