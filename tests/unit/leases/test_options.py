import pytest

from ansible_collections.gpufleet.admission.plugins.module_utils._cli.flags import parse_flags
from ansible_collections.gpufleet.admission.plugins.module_utils._cli.run import RUN_FLAGS
from ansible_collections.gpufleet.admission.plugins.module_utils._core.errors import OptionError
from ansible_collections.gpufleet.admission.plugins.module_utils._core.quantities import GIB
from ansible_collections.gpufleet.admission.plugins.module_utils._jobs.job import parse_command
from ansible_collections.gpufleet.admission.plugins.module_utils._leases.options import parse_booking
from ansible_collections.gpufleet.admission.plugins.module_utils._options.resources import parse_policy


def parse_all(**given):
    options = {"name": "a", "holder": "me", "argv": ["true"], **given}
    return parse_policy(options), parse_booking(options), parse_command(options)


@pytest.mark.parametrize("typed", [{"cpus": "4", "memory": "2G"}, "cpus=4,memory=2G", '{"cpus": 4, "memory": "2GiB"}'])
def test_resources_as_people_type_them(typed):
    request = parse_all(resources=typed)[1]
    assert (request.resources, request.need_memory) == ({"cpus": 4}, 2 * GIB)


@pytest.mark.parametrize(
    ("given", "error"),
    [
        ({"resources": {"cpu": 1}}, "resources: unknown key 'cpu'; the keys are memory, gpu_memory, disk, network, "),
        ({"resources": 4}, "resources: 4 is not a mapping such as {cpus: 4, disk: 20GiB}"),
        ({"resources": {"gpus": -1}}, "resources.gpus: -1 is negative"),
        ({"resources": {"cpus": 1.5}}, "resources.cpus: 1.5 is not a whole number"),
        ({"resources": {"disk": 20}}, "resources.disk: 20 is ambiguous"),
        ({"resources": {"memory": "1G"}, "need_memory": "2G"}, "resources.memory: differs from need_memory"),
        ({"resources": {"gpus": 0}, "gpu_ids": 0}, "resources.gpus: is 0, but gpu_ids or need_gpu_memory asks"),
        ({"max_share": 70}, "max_share: 70 is not a share such as 70% or 0.7"),
        ({"max_share": {"cpus": "0%"}}, "max_share.cpus: '0%' is not a share"),
        ({"max_concurrent": True}, "max_concurrent: True is not a whole number"),
        ({"treaties": {"t": {"flor": {}}}}, "treaties.t: unknown key 'flor'; the keys are max_share, floor"),
        ({"priority": "high"}, "priority: 'high' is not a whole number of up to six digits"),
        ({"ttl": 0}, "ttl: must be longer than 0"),
        ({"name": " "}, "name: is needed, to renew and release the lease by"),
        ({"label": "x" * 257}, "label: is longer than 256 characters"),
        ({"cmd": "true"}, "argv: give either this or cmd"),
        ({"argv": "make all"}, 'argv: a command is a list of words, since no shell splits it: ["make", "all"]'),
        ({"argv": ["sleep", 1.10]}, "argv: the word 1.1 is not plain text; quote it"),
        ({"argv": None, "cmd": "echo 'a"}, "cmd: cannot be split into words: no closing quotation"),
        ({"env": {"A=B": "c"}}, "env: 'A=...' cannot be the name of a variable"),
        ({"argv": ["curl", "-H", {"Authorization": "hunter2"}]}, "argv: a word is not plain text; quote it"),
        ({"env": {"A": True}}, "env: the value of A is not plain text; quote it"),
        ({"env": {"CUDA_VISIBLE_DEVICES": "0"}}, "env: CUDA_VISIBLE_DEVICES is set to the grant"),
        ({"abort_below": 4}, "abort_below: 4 is ambiguous"),
    ],
)
def test_bad_value_gets_an_error_that_names_the_option(given, error):
    with pytest.raises(OptionError) as caught:
        parse_all(**given)
    assert str(caught.value).startswith(error)


@pytest.mark.parametrize(
    ("line", "given", "words"),
    [
        ("--need-memory 1G --priority -1 make -j", {"need_memory": "1G", "priority": "-1"}, ["make", "-j"]),
        ("--need_memory=1G --no-exclusive -- --odd", {"need_memory": "1G", "exclusive": False}, ["--odd"]),
        ("--exclusive=false --preempt --units=", {"exclusive": False, "preempt": True}, []),
        ("--env A=1,2 --env=B= x", {"env": ["A=1,2", "B="]}, ["x"]),
    ],
)
def test_flags(line, given, words):
    assert parse_flags(line.split(), RUN_FLAGS) == (given, words)


@pytest.mark.parametrize(
    ("line", "error"),
    [
        ("--need 1G", "--need: is not a flag of this command"),
        ("--need-memory -- make", "need_memory: needs a value"),
        ("--gpu-check=maybe", "gpu_check: 'maybe' is not one of auto, required, none"),
        ("--preempt=2", "preempt: '2' is not true or false"),
    ],
)
def test_bad_flags(line, error):
    with pytest.raises(OptionError, match=f"^{error}$"):
        parse_flags(line.split(), RUN_FLAGS)
