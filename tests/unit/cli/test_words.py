"""What the command says, and how it takes its words."""

import re

import pytest
import yaml

from ansible_collections.gpufleet.admission.plugins.module_utils._cli.flags import parse_flags
from ansible_collections.gpufleet.admission.plugins.module_utils._cli.history import HISTORY_FLAGS
from ansible_collections.gpufleet.admission.plugins.module_utils._cli.main import main
from ansible_collections.gpufleet.admission.plugins.module_utils._cli.restore import RESTORE_FLAGS
from ansible_collections.gpufleet.admission.plugins.module_utils._cli.run import RUN_FLAGS
from ansible_collections.gpufleet.admission.plugins.module_utils._core.errors import OptionError
from ansible_collections.gpufleet.admission.plugins.module_utils._core.spelling import speak_to_the_shell
from ansible_collections.gpufleet.admission.plugins.module_utils._jobs.listing import JobEntry, find_job
from ansible_collections.gpufleet.admission.plugins.module_utils._options.request import parse_request
from lab.image import ROOT
from support.fake_host import FakeHost


def test_the_version_is_that_of_the_collection(capfd):
    assert main(["--version"]) == 0
    assert capfd.readouterr().out == f"gpufleet {yaml.safe_load((ROOT / 'galaxy.yml').read_text())['version']}\n"


def refusals():
    """Of a host on which people have named things after options."""
    host = FakeHost()
    host.leasing("max_load", exclusive=False, need_memory="1GiB").acquire(0)
    queued = host.gate(exclusive=False, need_memory="1GiB", max_concurrent=1, units=None).msg
    host.leasing("max_load").give_back(False)
    unread = host.gate(gpu_check="none", resources={"gpus": 1}, units=None).cause
    host.serve()
    host.does("vacated", hold=True, holder="ana", reason="raise max_load")
    held = host.gate().msg
    return [queued.partition(". ")[0], unread, held.partition(", open")[0], held.rpartition(", or ")[2]]


def test_options_are_named_as_their_reader_knows_them_and_peoples_own_text_is_left_alone():
    assert refusals() == [
        "Queued behind the lease max_load of ci, since max_concurrent is 1",
        "resources asks for a GPU, but gpu_check is none",
        "Occupied by a hold by ana for 'raise max_load'",
        "end it with gpufleet.admission.restore -e steal=true.",
    ]
    speak_to_the_shell()
    assert refusals() == [
        "Queued behind the lease max_load of ci, since --max-concurrent is 1",
        "--resources asks for a GPU, but --gpu-check is none",
        "Occupied by a hold by ana for 'raise max_load'",
        "end it with gpufleet restore --steal.",
    ]


def test_the_command_names_options_as_flags(capfd):
    assert main(["doctor", "--gpu-check=some: thing"]) == 4
    assert capfd.readouterr().err == "gpufleet: --gpu-check: 'some: thing' is not one of auto, required, none\n"
    with pytest.raises(OptionError) as error:
        parse_request({"exclusive": False})
    assert error.value.problem == "a job that shares a host must state --need-memory, --need-gpu-memory or --resources"


def test_every_option_that_a_message_names_is_a_flag():
    source = "".join(path.read_text() for path in ROOT.glob("plugins/module_utils/**/*.py"))
    named = set(re.findall(r"""\boption\(['"](\w+)['"]\)""", source))
    assert ("read_timeout" in named, named - {*RUN_FLAGS, *HISTORY_FLAGS, *RESTORE_FLAGS}) == (True, set())


@pytest.mark.parametrize("words", [["-f", "a"], ["a", "-f"], ["--follow", "--", "a"]])
def test_a_flag_may_follow_the_job(words):
    assert parse_flags(words, {"follow": {"type": "bool", "short": "f"}}, True) == ({"follow": True}, ["a"])


def test_a_job_is_found_by_whatever_names_it_alone():
    rows = [("aaaa11", "train", "running"), ("aaaa22", "eval", "waiting"), ("bbbb33", "eval", "waiting")]
    rows += [("cccc44", "train", "done"), ("dddd55", "old", "failed"), ("eeee66", "old", "done")]
    jobs = [JobEntry(*row, "ci", f"label of {row[0]}", 0, "") for row in rows]
    words = ("train", "old", "cccc44", "bbbb", "label of aaaa22")
    assert [find_job(jobs, word).id for word in words] == ["aaaa11", "dddd55", "cccc44", "bbbb33", "aaaa22"]
    for word, msg in {
        "eval": "JOB: 'eval' stands for 2 jobs; give one of the ids aaaa22 (waiting), bbbb33 (waiting)",
        "bbb": "JOB: there is no job 'bbb'; gpufleet jobs lists them",
    }.items():
        with pytest.raises(OptionError) as error:
            find_job(jobs, word)
        assert str(error.value) == msg
