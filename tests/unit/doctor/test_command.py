"""`gpufleet doctor`, its report for a bug, and `make gpu`."""

import json
import os
import platform
import re
import subprocess

import pytest

from ansible_collections.gpufleet.admission.plugins.module_utils._core.version import VERSION
from ansible_collections.gpufleet.admission.plugins.module_utils._doctor.bug_report import bug_report
from ansible_collections.gpufleet.admission.plugins.module_utils._doctor.findings import Finding
from ansible_collections.gpufleet.admission.plugins.module_utils._doctor.fleet import fleet_findings, fleet_lines
from lab import gpu
from lab.image import ROOT

GIB, KIB = 1 << 30, 1 << 10


def test_the_example_of_the_manual(command, monkeypatch):
    monkeypatch.setattr(os, "uname", lambda: os.uname_result(("Linux", "spark", "6.11.0-1016-nvidia", "", "aarch64")))
    example = re.search(r"\$ sudo gpufleet doctor --allocate\n(.*?)```", (ROOT / "docs/doctor.md").read_text(), re.S)[1]
    code, out, err = command("--allocate")
    out = re.sub(r"within \d+s", "within 1s", out).replace(platform.python_version(), "3.12.3")
    assert (code, out, err) == (0, example, "")


def test_the_exit_codes(command, host):
    host.hold("train", 9000)
    ends = [(code, out.splitlines()[-1]) for code, out, _err in (command(), command("--allocate"))]
    assert ends == [(0, "0 problems, 1 warning."), (75, "0 problems, 1 warning, 1 allocation refused.")]
    host.set("traits", "0 reboot\n")
    assert (command("--allocate")[0], host.holders()) == (1, [])


def test_the_saved_settings_count_and_flags_outrank_them(command, host):
    host.save(gpu_count=2)
    code, out, _err = command()
    assert (
        code,
        "gate PROBLEM Could not read this host: nvml lists 1 GPU, but --gpu-count is 2;" in " ".join(out.split()),
    ) == (1, True)
    assert command("--gpu-count=1")[0] == 0


def test_without_its_settings_the_host_is_examined_but_not_vacant(command, host):
    host.set("/etc/gpufleet/settings.json", "{")
    code, out, _err = command("--allocate", "--json")
    findings = json.loads(out)["hosts"][0]["findings"]
    assert (code, findings[1]["version"], host.holders()) == (1, "580.95.05", [])
    assert findings[-2:] == [
        {"check": "settings", "level": "problem", "code": "not_read", "signs": ["settings"]},
        {"check": "allocation", "level": "refused", "code": "not_vacant", "verdict": "not_read"},
    ]


@pytest.mark.parametrize(
    ("flags", "msg"),
    [
        ("--allocate=perhaps", "--allocate: 'perhaps' is not true or false"),
        ("--alocate", "--alocate: is not a flag of this command; did you mean --allocate?"),
        ("--settle-timeout 0", "--settle-timeout: must be longer than 0"),
        ("--json --token a/b", "--token: 'a/b' is not 1 to 64 letters, digits, dashes and underscores"),
        ("--json --need-memory lots", "--need-memory: 'lots' is not a size such as 48GiB or 512MiB"),
        ("spark-1", "'spark-1': is not a flag, and doctor takes nothing else"),
    ],
)
def test_bad_usage_names_the_flag_and_stays_out_of_the_json(command, flags, msg):
    assert command(*flags.split()) == (4, "", f"gpufleet: {msg}\n")


def test_the_json_has_the_figures(command):
    report = json.loads(command("--allocate", "--json")[1])
    findings = {finding.pop("code") + " " + finding.pop("check"): finding for finding in report["hosts"][0]["findings"]}
    assert (report["format"], report["release"], {each.pop("level") for each in findings.values()}) == (
        1,
        VERSION,
        {"ok", "skipped"},
    )
    assert findings["loaded driver"] == {"version": "580.95.05", "open": True}
    assert findings["usable gpus"] == {
        **{"gpu": 0, "model": "NVIDIA GB10", "unified": True, "numa": False, "mig": False},
        **{"memory_total": None, "memory_free": None, "compute_mode": "default", "recovery_action": None},
    }
    assert findings["read memory"]["memory_available"] == gpu.SPARK_IDLE[1] * KIB
    assert findings["figure_right allocation"] == {
        **{"gpu": 0, "source": "nvidia-smi"},
        **{"allocated": GIB, "before": 302 << 20, "after": (302 << 20) + GIB},
    }
    assert '"other"' not in json.dumps(report).replace('"arch": "other"', "")


@pytest.mark.parametrize(
    "workloads", [[], [{"unit": "zebra-unit"}, {"container": "zebra-box"}]], ids=["read", "unread"]
)
def test_the_json_names_nothing_that_the_text_does(command, host, monkeypatch, workloads):
    monkeypatch.setattr(
        os, "uname", lambda: os.uname_result(("Linux", "zebra-host", "6.8.0-zebra", "zebra", "zebra64"))
    )
    host.python = "/home/zebra-user/bin/python"
    host.set("devices", "GPU-zebra-uuid 0 zebra-model\n")
    host.set("/etc/os-release", "ID=zebra-os\nVERSION_ID=1.zebra\n")
    host.set("/proc/driver/nvidia/version", gpu.DRIVER_BANNER.replace("builder", "zebra-builder"))
    host.program("docker", "echo zebra-engine >&2; exit 1")
    host.hold("/opt/zebra-folder/zebra-process --zebra-argument", 9000)
    host.save(owned_by="zebra-team", workloads=workloads)
    flags = "--allocate", "--holder=zebra-holder", "--token=zebra-token"
    named = set(re.findall(r"zebra-\w+", command(*flags)[1]))
    assert named >= {
        "zebra-user",
        "zebra-model",
        "zebra-os",
        "zebra-engine",
        "zebra-unit" if workloads else "zebra-process",
    }
    _code, out, err = command(*flags, "--json")
    assert ("zebra" in out + err, "/" in out, str(host.processes[0].pid) in re.findall(r"\d+", out)) == (False,) * 3


def test_only_what_is_listed_gets_into_the_report():
    facts = {"user": "ana", "pid": 7, "gpu": "ana", "version": "1.2-ana", "before": ["ana"], "os": 7, "after": 3}
    findings = [
        Finding("gate", "problem", "not_read", "ana", {**facts, "nvml": "NVIDIA ana", "nvidia_smi": "default"}),
        Finding("gate", "problem", "not_read", "ana", {"cause": "ana"}),
        Finding("gate", "problem", "not_read", "ana", {"cause": "nvidia-smi exited 18: library version mismatch, ana"}),
    ]
    words = {"check": "gate", "level": "problem", "code": "not_read"}
    assert bug_report([findings])["hosts"][0]["findings"] == [
        {
            **words,
            **dict.fromkeys(("gpu", "version", "before", "os", "nvml"), "other"),
            "after": 3,
            "nvidia_smi": "default",
        },
        {**words, "signs": ["other"]},
        {**words, "signs": ["version_mismatch", "nvidia_smi_failed"]},
    ]


def test_a_host_without_findings_gets_a_line_and_no_name_in_the_json():
    fleet = fleet_findings(
        {
            "zebra-1": {"unreachable": True, "msg": "ssh: zebra-1\nis away"},
            "zebra-2": {"invalid_option": "units", "msg": "units: zebra", "inventory_errors": ["gpufleet_pair: zebra"]},
            "zebra-3": {},
        }
    )
    assert fleet_lines(fleet) == [
        *("zebra-1", "  host  PROBLEM  ssh: zebra-1 is away", ""),
        *("zebra-2", "  host    PROBLEM  units: zebra", "  vacate  PROBLEM  gpufleet_pair: zebra.", ""),
        *("zebra-3", "  host  PROBLEM  It gave no result.", ""),
        "4 problems, 0 warnings.",
    ]
    report = bug_report(fleet.values())
    codes = [[finding["code"] for finding in host["findings"]] for host in report["hosts"]]
    assert (codes, "zebra" in json.dumps(report)) == ([["unreachable"], ["bad_option", "inventory"], ["failed"]], False)


def test_an_error_in_the_inventory_outranks_a_vacate_that_the_host_finds_possible():
    result = {"findings": [Finding("vacate", "ok", "possible", "It would stop nothing.")._asdict()]}
    fleet = fleet_findings({"a": result, "b": {**result, "inventory_errors": ["gpufleet_pair: c is missing"]}})
    assert [[finding.code for finding in findings] for findings in fleet.values()] == [["possible"], ["inventory"]]


def make_gpu(flags, **env):
    if os.path.exists("/etc/gpufleet") or os.path.exists("/proc/driver/nvidia"):
        pytest.skip("this machine has a GPU or settings of its own, which make gpu would read")
    env = {name: value for name, value in {**os.environ, **env}.items() if not name.startswith("MAKE")}
    return subprocess.run(
        ["make", "-s", "gpu", f"FLAGS={flags}"], cwd=ROOT, env=env, capture_output=True, text=True, check=False
    )


def test_make_gpu_lists_its_flags():
    done = make_gpu("--help")
    assert (done.returncode, done.stdout.splitlines()[0]) == (
        0,
        "FLAGS takes --json, and the flags of gpufleet doctor:",
    )


def test_make_gpu_checks_the_gpu_without_systemd(host, standin):
    host.set("devices", gpu.discrete(1))
    paths = {"PATH": f"{standin}/bin:{os.defpath}", "LD_LIBRARY_PATH": f"{standin}/lib"}
    done = make_gpu("--json --trust-pid-namespace --headroom=0", **paths)
    findings = json.loads(done.stdout)["hosts"][0]["findings"]
    assert (done.returncode, [finding["code"] for finding in findings[-3:]]) == (
        0,
        ["figure_right", "counted", "returned"],
    )
    assert (
        " ".join(dict.fromkeys(each["check"] for each in findings))
        == "system driver gpus sources memory pool gate allocation"
    )


@pytest.mark.parametrize(
    ("flags", "msg"),
    [
        ("", "This machine has no NVIDIA GPU, so nothing was checked."),
        ("--read-timeout=0", "--read-timeout: must be longer than 0"),
    ],
)
def test_make_gpu_says_why_it_fails(flags, msg):
    done = make_gpu(flags)
    assert (done.returncode, done.stdout, done.stderr.splitlines()[0]) == (2, "", f"gpufleet: {msg}")
