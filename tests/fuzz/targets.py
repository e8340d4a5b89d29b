"""Each parser as a function of text, with what must hold beyond raising nothing but its own error."""

import json

from ansible_collections.gpufleet.admission.plugins.module_utils._cli.flags import parse_flags
from ansible_collections.gpufleet.admission.plugins.module_utils._cli.run import RUN_FLAGS
from ansible_collections.gpufleet.admission.plugins.module_utils._cli.saved import read_saved
from ansible_collections.gpufleet.admission.plugins.module_utils._core.quantities import (
    parse_duration,
    parse_size,
    span,
)
from ansible_collections.gpufleet.admission.plugins.module_utils._core.times import parse_time
from ansible_collections.gpufleet.admission.plugins.module_utils._gpu.nvidia_smi import parse_gpus, parse_processes
from ansible_collections.gpufleet.admission.plugins.module_utils._jobs.job import parse_command
from ansible_collections.gpufleet.admission.plugins.module_utils._leases.options import parse_booking
from ansible_collections.gpufleet.admission.plugins.module_utils._notify.options import EVENTS, parse_notify
from ansible_collections.gpufleet.admission.plugins.module_utils._options.settings import parse_settings
from ansible_collections.gpufleet.admission.plugins.module_utils._os import proc, processes
from ansible_collections.gpufleet.admission.plugins.module_utils._os.children import Completed
from ansible_collections.gpufleet.admission.plugins.module_utils._os.system import System
from ansible_collections.gpufleet.admission.plugins.module_utils._placement import slurm_nodes
from ansible_collections.gpufleet.admission.plugins.module_utils._report import history
from ansible_collections.gpufleet.admission.plugins.module_utils._slurm import output
from ansible_collections.gpufleet.admission.plugins.module_utils._state.ledger_file import LEASES
from ansible_collections.gpufleet.admission.plugins.module_utils._state.record_file import VACATES, encode_state
from ansible_collections.gpufleet.admission.plugins.module_utils._vacate.completions import why_no_answer
from ansible_collections.gpufleet.admission.plugins.module_utils._vacate.drain.options import parse_drain
from ansible_collections.gpufleet.admission.plugins.module_utils._vacate.gauges import in_flight, progress
from ansible_collections.gpufleet.admission.plugins.module_utils._vacate.probe_options import Probe
from ansible_collections.gpufleet.admission.plugins.module_utils._watch.options import parse_watch_options
from ansible_collections.gpufleet.admission.plugins.module_utils._workloads.containers import container
from ansible_collections.gpufleet.admission.plugins.module_utils._workloads.systemd.systemctl import parse_show
from lab.image import ROOT


def nvidia_smi(text):
    rows = (parse_gpus if text.startswith("index") else parse_processes)(Completed(0, text, ""))
    assert len(rows) + 1 == sum(bool(line.strip()) for line in text.split("\n"))


def systemctl(text):
    assert [bool(unit["ActiveState"]) for unit in parse_show(text, ["a", "b"])] == [True, True]


def engines(text):
    found = container.parse_inspect(text) if text.startswith("[") else filter(None, [container.parse_config(text)])
    assert all(isinstance(each.name, str) for each in container.services_of(list(found), ()))


def slurm(text):
    """The first letter picks the command."""
    command, text = text[:1], text[1:]
    assert all(job.isdecimal() for job in output.parse_pids(text).values())
    if command == "j":
        assert len(output.parse_jobs(text)) == len(text.splitlines())
    elif command == "n":
        assert output.parse_node(text, "n1").flags
    elif command == "p":
        assert all(0 <= node.cpus_used <= node.cpus for pool in slurm_nodes.parse_pool(text).values() for node in pool)
    else:
        assert all(part.gpus >= 0 for part in slurm_nodes.parse_parts(text))


def workloads(text):
    for unit in (entry.unit for entry in parse_settings({"workloads": text}).units):
        assert not unit.name.startswith("-") and "/" not in unit.name and str(unit).isprintable()


def proc_files(text):
    cgroup = processes.parse_cgroup(text) or ""
    assert (processes.unit_of(cgroup) or "") in cgroup and (processes.container_of(cgroup) or "") in cgroup
    name, _break, title = text.partition("\n")
    assert (processes.program_name(title, name[:15]) or "").isprintable()
    if text.startswith("Mem"):
        memory = proc.parse_memory(text, text, text)
        assert 0 <= memory.available <= memory.available + memory.arc <= memory.total
    else:
        assert proc.parse_load(text) >= 0 if " " in text else proc.parse_cpus(text) > 0


def quantities(text):
    if text.startswith("t"):
        seconds = parse_duration("option", text[1:])
        assert abs(parse_duration("option", span(seconds)) - seconds) <= max(0.5, seconds / 1e12)
    else:
        assert parse_size("option", text) >= 0


def drains(text):
    if text.startswith("{"):
        drain = parse_drain(text)
        assert drain is None or drain.end or (drain.idle and not drain.begin)
    else:
        assert why_no_answer(Probe(1), text) in (None, "gave a completion that only repeats one character")
        assert min([*progress(text).values(), in_flight(text, ())]) >= 0


def unattended(text):
    """The receivers of notifications, or else the watcher's four options, one on each line."""
    if text.startswith(("[", "{", "http")):
        receivers = parse_notify(text)
        assert len({each.key for each in receivers}) == len(receivers)
        assert all(set(each.events) <= set(EVENTS) for each in receivers)
    else:
        options = parse_watch_options(dict(zip(("watch", "abort_below", "last_resort", "protect"), text.split("\n"))))
        levels = options.levels(6 << 30)
        assert 0 <= levels.last_resort <= levels.abort_below
        assert options.protects_program("") == options.protects("")


def journal(text):
    """A field on each line, as any user of a host can log them, after the start of the window."""
    since, *values = text.split("\n")
    assert parse_time("since", since, 1e9) >= 0
    fields = {"__REALTIME_TIMESTAMP": "1000000", **dict(zip(history.FIELDS, values))}
    entries = list(filter(None, [history.parse_entry(fields)]))
    found = history.merged({"a": {"entries": entries, "gaps": history.lost_jobs([fields], "b")}}, (0, 1e9))
    assert all(line.isprintable() for line in history.history_lines(found))


def state_files(text):
    file = LEASES if "leases" in text else VACATES
    content = file.decode(text, "file")
    assert file.decode((LEASES.encode if file is LEASES else encode_state)(content).decode(), "file") == content


def _options(options):
    parse_settings(options)
    parse_booking({"name": "a", "holder": "me", **options})
    parse_command({**options, "argv": ["true"], "env": None, "on_abort": None})


def saved_settings(text):
    """An option on each line, so that most inputs get past the JSON parser."""
    lines = (line.partition("=") for line in text.split("\n"))
    members = ", ".join(f"{json.dumps(name)}: {value}" for name, _equals, value in lines)

    class Host(System):
        def read(self, path):
            return text if text.startswith("{") else f'{{"version": 1, "options": {{{members}}}}}'

    options = read_saved(Host())
    _options(options)
    settings = parse_settings(options)
    assert settings.trust_pid_namespace in (True, False) and settings.gpu_check in ("auto", "required", "none")


def flags(text):
    _options(parse_flags(text.split("\n"), RUN_FLAGS)[0])


def _sample(name, version=1):
    return (ROOT / f"tests/data/v{version}" / name).read_text()


SEEDS = {
    nvidia_smi: [
        "index, uuid, memory.total [MiB], memory.free [MiB], name\n"
        "0, GPU-a, [N/A], [N/A], GB10\n1, GPU-b, 9 MiB, 8 MiB, H\n",
        "index, uuid, memory.total [MiB], memory.free [MiB], "
        "compute_mode, mig.mode.current, gpu_recovery_action, name\n"
        "0, GPU-a, 9 MiB, 8 MiB, Default, [N/A], Reset, H\n",
        "gpu_uuid, pid, used_gpu_memory [MiB], process_name\nGPU-a, 7, 818 MiB, /a, b\nGPU-a, 8, [N/A], [Not Found]\n",
    ],
    systemctl: ["\n".join(f"Id={name}\nLoadState=loaded\nActiveState=active\nSubState=running\n" for name in "ab")],
    engines: [path.read_text() for path in sorted(ROOT.glob("tests/data/engines/*"))],
    slurm: [
        "j7|RUNNING|svc\n12|COMPLETING|ops\n",
        "nmixed+drain|gpufleet: vacated : Not responding\n",
        "pn1|main*|mixed|1/3/0/4|1000|100|gpu:a100:2(S:0)|gpu:a100:1(IDX:0)\n",
        "s     Nodes=n[1-2] CPU_IDs=0-1,3 Mem=100 GRES=gpu:2(IDX:0,2)\n4102 7 batch 0 0\n",
    ],
    workloads: [
        "container=a memory=1G start='/a -d' env=A=b compose=b services=c,d engine=podman unit=e user=f",
        '[{"name": "a", "running": ["b"], "stop": "c d", "start": "e", "chdir": "/", "optional": true}]',
    ],
    proc_files: [
        "MemTotal: 9 kB\nMemFree: 1 kB\nMemAvailable: 2 kB\nEnableSystemMemoryPools: 1\n",
        "MemTotal: 9 kB\nMemFree: 1 kB\nMemAvailable: 2 kB\nAnonPages: 1 kB\nShmem: 1 kB\nsize 4 9\nc_min 4 1\n",
        "0.42 0.30 0.25 1/400 4000\n",
        "0-3,8\n",
        f"0::/user.slice/user@1.service/docker-{'a' * 64}.scope\n",
        "my tool\n/opt/a b/my tool --key=x",
    ],
    quantities: ["48GiB", "1.5 g", "1048576", "t1h 30 min", "t0.5"],
    drains: [
        '# HELP a\nvllm:num_requests_running{model_name="a"} 1.0\ntgi_queue_size 2 1700000000\n',
        '{"begin": [["a", "b"]], "idle": {"url": "http://a/b", "metrics": ["c"]}, "timeout": "1m", '
        '"on_timeout": "stop", "end": [{"url": "http://a", "method": "PUT", "body": {}, "headers": {"a": "b"}}]}',
    ],
    unattended: [
        '["http://a/b", ["logger", "-t"], {"url": "https://a", "format": "text", "events": ["ended", "all"]}]',
        '{"url": "http://a", "body": {"chat_id": 7}, "headers": {"a": "b"}}',
        "report\n4GiB\n512MiB\npost*, redis, [a-c]?",
    ],
    journal: [
        '12h ago\n0\na\ngranted\nops\nteam\nwhy\nGranted.\n{"job": "j", "name": "build"}',
        "2026-01-31T22:00Z\n1000\nb\nrefused\nops\n\n\nOccupied.\n{}",
    ],
    state_files: [_sample("vacate.json"), _sample("vacate.json", 2), _sample("leases.json")],
    saved_settings: [
        _sample("settings.json"),
        'gpu_check="none"\ntrust_pid_namespace=true\nexclusive=false\nneed_memory=0\nresources={"cpus": 1}',
        'tolerate=[{"name": "a", "max_memory": 0}]\ntreaties={"a": {"max_share": 1}}\nunits=[{"name": "a"}]',
    ],
    flags: [
        "--resources\ncpus=1,disk=1G\n--max-share=70%\n--units=[{'name': 'a', 'user': 'b'}]\n--priority\n-1",
        '--treaties={"a": {"floor": {"cpus": 1}, "max_share": {"cpus": 0.5}}}\n--gpu-ids=0,GPU-a\n--preempt',
    ],
}
