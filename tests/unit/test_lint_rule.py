"""The rule gpufleet-ungated, under the real ansible-lint. A task that it must flag is named "Flagged"."""

import json
import os
import re
import subprocess

import pytest
import yaml

from lab.image import ROOT

HEAVY = [
    "command: docker build -t a .",
    "ansible.builtin.shell: cd /src && sudo -u ci DOCKER_BUILDKIT=1 /usr/bin/docker --context x buildx build .",
    "command: {argv: [podman, image, build, .]}",
    'shell: {cmd: "set -e\\n# first\\nbuildah bud \\\\\\n  ."}',
    "command: docker compose -f {{ folder }}/c.yml up -d --build",
    "raw: docker-compose build",
    "command: docker run --rm --gpus all cuda python3 train.py",
    "command: docker start vllm",
    "command: docker compose -f /opt/vllm/compose.yml up -d",
    "community.docker.docker_compose_v2: {project_src: /opt/vllm}",
    "command: podman run --device=nvidia.com/gpu=all cuda",
    "command: docker run -d vllm/vllm-openai:latest --model m",
    "shell: nohup vllm serve m >log 2>&1 &",
    "command: tmux new -d -s llm '/opt/bin/llama-server -m m.gguf'",
    "command: docker exec node bash -c 'python3 -m sglang.launch_server'",
    "command: systemctl restart vllm.service",
    "action: command ollama serve",
    "systemd_service: name=vllm state=started",
    "community.docker.docker_image: {name: a, source: build, build: {path: .}}",
    "community.docker.docker_image_build: {name: a, path: .}",
    "community.docker.docker_container: {name: a, image: b, device_requests: [{capabilities: [gpu]}]}",
    "community.docker.docker_container: {name: a, image: 'ollama/ollama:{{ tag }}'}",
    "community.docker.docker_container_exec: {container: a, command: vllm serve m}",
    "community.docker.docker_compose_v2: {project_src: ., build: always}",
    "community.docker.docker_compose_v2: {project_name: a, definition: {services: {m: {image: b, gpus: all}}}}",
    "containers.podman.podman_image: {name: a, path: /src}",
    "containers.podman.podman_container: {name: a, image: b, device: [nvidia.com/gpu=all]}",
    "command: /opt/train.sh --epochs 3",
    "command: make -C /src image",
]
LIGHT = [
    "command: docker builder prune --force",
    "shell: echo 'run docker build first' | tee /etc/motd",
    "shell: sudo echo docker build",
    "command: {argv: [podman, image, ls, build]}",
    'shell: {cmd: "# docker build .\\ntrue"}',
    "command: docker compose -f build.yml up -d --no-build",
    "command: docker build --help",
    "command: docker run --rm alpine true",
    "command: docker run --rm --gpus all cuda nvidia-smi",
    "command: docker start nginx",
    "command: docker compose -f /opt/vllm/compose.yml up --no-start",
    "command: systemctl restart vllm-exporter",
    "command: make clean-image",
    "command: docker run -d --name vllm nginx",
    "command: docker pull vllm/vllm-openai:latest",
    "command: pkill -f 'vllm serve'",
    "command: sudo pgrep llama-server",
    "command: docker exec node ollama list",
    "command: systemctl stop vllm.service",
    "systemd_service: name=vllm state=stopped",
    "systemd_service: {name: nimbus, state: started}",
    "community.docker.docker_image: {name: a, source: pull}",
    "community.docker.docker_container: {name: a, image: nginx}",
    "community.docker.docker_container: {name: a, runtime: nvidia, state: absent}",
    "community.docker.docker_compose_v2: {project_src: ., build: always, state: stopped}",
    "community.docker.docker_compose_v2: {project_name: a, definition: {services: {m: {image: b}}}}",
    "containers.podman.podman_image: {name: a}",
    "containers.podman.podman_container: {name: a, image: b, gpus: all, state: created}",
    "gpufleet.admission.guarded_command: {cmd: docker build .}",
    "command: cat /opt/train.sh",
    "command: make -C /src docs",
]
# BAD is a build that must be flagged, GOOD one that must pass, and GATE a gate.
FILES = """
--- order.yml
- hosts: a
  pre_tasks: [BAD]
  post_tasks: [GOOD]
  tasks: [BAD, GATE, GOOD, {name: Flagged, command: docker build ., delegate_to: other}]
- {hosts: b, tasks: [BAD]}
- {hosts: a, tasks: [GOOD]}
- import_playbook: later.yml
--- later.yml
- {hosts: a, tasks: [GOOD]}
--- gates.yml
- {hosts: a, tasks: [{gpufleet.admission.admit: {}, ignore_errors: true}, BAD]}
- {hosts: b, tasks: [{gpufleet.admission.admit: occupancy=false}, BAD]}
- {hosts: c, tasks: [{block: [GATE, GOOD], rescue: [BAD], always: [BAD]}, BAD, {block: [GATE]}, GOOD]}
- hosts: d
  tasks:
    - {gpufleet.admission.admit: {on_refusal: report}, register: gate}
    - {block: [GOOD], when: gate.admitted}
    - BAD
    - {meta: end_host, when: not gate.admitted}
    - GOOD
- hosts: e
  tasks: [{gpufleet.admission.lease: {name: a}}, GOOD, {gpufleet.admission.lease: {name: a, state: absent}}, BAD]
- {hosts: f, tasks: [{gpufleet.admission.host_occupancy: {}}, BAD, {assert: {that: host_occupancy.vacant}}, GOOD]}
- hosts: h
  tasks:
    - {gpufleet.admission.admit: {}, when: check}
    - {block: [GATE], run_once: true}
    - {block: [GOOD], when: [check, more]}
    - {block: [GOOD], run_once: true}
    - BAD
- hosts: i
  tasks:
    - {gpufleet.admission.admit: {}, ignore_errors: true, register: gate}
    - {block: [BAD], when: not gate.admitted}
    - {block: [BAD], when: gate is failed}
    - {block: [GOOD], when: "gate.verdict == 'unoccupied' and not dry"}
    - {fail: {}, when: gate.admitted}
    - BAD
    - {fail: {}, when: "gate.verdict != 'unoccupied'"}
    - GOOD
- hosts: j
  tasks: [GATE, {name: Passes, command: vllm serve m}, {name: Passes, command: docker restart vllm}, BAD, GATE, GOOD]
- hosts: g
  tasks:
    - name: Excused  # noqa: gpufleet-ungated
      command: docker build .
--- includes.yml
- hosts: a
  tasks:
    - include_tasks: parts/both.yml
    - import_tasks: parts/gate.yml
    - include_tasks: parts/both.yml
    - include_tasks: {file: "{{ playbook_dir }}/parts/os-{{ family }}.yml"}
--- parts/both.yml
[BAD]
--- parts/gate.yml
[GATE]
--- parts/os-debian.yml
[GOOD, {include_tasks: nested.yml}]
--- parts/nested.yml
[GOOD, {include_tasks: os-debian.yml, when: again}]
--- tasks/orphan.yml
[BAD, GATE, GOOD]
--- bodies.yml
- hosts: a
  tasks:
    - {include_role: {name: gpufleet.admission.vacate}, vars: {vacate_tasks: tasks/body.yml}}
    - {include_role: {name: gpufleet.admission.lease}, vars: {lease_role: in_body}}
    - include_role: {name: gpufleet.admission.cutover}
    - {command: "true", notify: Flagged}
    - BAD
  handlers: [BAD, GOOD]
--- group_vars/all.yml
cutover_verify_tasks: tasks/verify.yml
--- tasks/body.yml
[GOOD, {command: "true", notify: Passes}]
--- tasks/verify.yml
[GOOD]
--- roles.yml
- {hosts: a, roles: [bare, {role: gate}, after_gate]}
- {hosts: b, tasks: [{include_role: {name: dependent}}, GOOD]}
- {hosts: c, tasks: [{import_role: {name: gate, tasks_from: other}}, BAD]}
--- variables.yml
- hosts: a
  vars: {engine: /usr/bin/docker, units: [{name: nginx}, {name: "{{ server }}"}], itself: "{{ itself }}"}
  roles: [serves, {role: serves_too, unit: nginx}]
  tasks:
    - {name: Flagged, command: "{{ engine }} build ."}
    - {name: Flagged, service: "name={{ item.name }} state=started", loop: "{{ units }}"}
    - {name: Passes, service: "name={{ item }} state=started", loop: [nginx, "{{ itself }}"]}
    - {name: Flagged, command: "docker run {{ flags }} a", vars: {flags: --gpus all}}
    - {name: Passes, command: "docker run {{ flags }} a"}
--- host_vars/a/main.yml
server: sglang
--- roles/serves/defaults/main.yml
image: vllm/vllm-openai
--- roles/serves/tasks/main.yml
[{name: Flagged, command: "docker run {{ image }}:{{ tag }}"}]
--- roles/serves_too/defaults/main.yml
unit: vllm
--- roles/serves_too/tasks/main.yml
[{name: Passes, service: {name: "{{ unit }}", state: started}}]
--- roles/in_body/tasks/main.yml
[GOOD]
--- roles/bare/tasks/main.yml
[BAD]
--- roles/gate/tasks/main.yml
[GATE]
--- roles/gate/tasks/other.yml
[BAD]
--- roles/after_gate/tasks/main.yml
[GOOD]
--- roles/after_gate/handlers/main.yml
[GOOD]
--- roles/dependent/meta/main.yml
dependencies: [gate]
--- roles/dependent/tasks/main.yml
[GOOD]
--- roles/unused/tasks/main.yml
[BAD, GATE, {include_tasks: a_build.yml}]
--- roles/unused/tasks/a_build.yml
[GOOD]
"""
SHORT = {
    "BAD": "{name: Flagged, command: docker build .}",
    "GOOD": "{name: Passes, command: docker build .}",
    "GATE": "{gpufleet.admission.admit: {}}",
}


def write_project(folder):
    for name, text in re.findall(r"(?ms)^--- (\S+)\n(.*?)(?=^--- |\Z)", FILES):
        text = re.sub("|".join(SHORT), lambda word: SHORT[word[0]], text)
        plain, _play, commented = text.partition("- hosts: g\n")
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(yaml.safe_dump(yaml.safe_load(plain), sort_keys=False) + _play + commented)
    tasks = [f"- name: {name}\n  {task}\n" for name, some in (("Flagged", HEAVY), ("Passes", LIGHT)) for task in some]
    (folder / "tasks/kinds.yml").write_text("".join(tasks))
    (page,) = re.findall(r"(?s)```yaml\n(# \.ansible-lint\n.*?)```", (ROOT / "docs/lint.md").read_text())
    (folder / ".ansible-lint").write_text(re.sub(r"~/\S+/admission", str(ROOT), page) + "profile: min\n")
    (patterns,) = re.findall(r"(?s)```text\n(# \.gpufleet-heavy\n.*?)```", (ROOT / "docs/lint.md").read_text())
    (folder / ".gpufleet-heavy").write_text(patterns)


def lint(folder, *files):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    argv = ["ansible-lint", "--offline", "--format=json", "--project-dir=.", *files]
    done = subprocess.run(
        argv, cwd=folder, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False
    )
    assert done.returncode == 2, done
    found = [each for each in json.loads(done.stdout) if each["check_name"] == "gpufleet-ungated"]
    return {(each["location"]["path"], each["location"]["lines"]["begin"]): each["description"] for each in found}


def named(folder, name):
    files = {str(path.relative_to(folder)): path.read_text().splitlines() for path in folder.rglob("*.yml")}
    return {
        (file, at)
        for file, lines in files.items()
        for at, line in enumerate(lines, 1)
        if line.endswith(f"name: {name}")
    }


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    write_project(folder)
    return folder


def test_it_flags_just_the_heavy_tasks_that_no_gate_comes_before(project):
    found, flagged = lint(project), named(project, "Flagged")
    assert (sorted(flagged - found.keys()), sorted(found.keys() - flagged)) == ([], [])
    assert len(named(project, "Passes")) >= len(flagged) > 40
    remedy = "Make it a guarded_command, or put gpufleet.admission.admit before it."
    assert (found["tasks/orphan.yml", 1], found["parts/both.yml", 1]) == (
        f"This is an image build, and no gate comes before it. {remedy}",
        f"This is an image build, and no gate comes before it on the way from includes.yml. {remedy}",
    )


def test_one_file_is_judged_with_its_callers_and_a_bad_pattern_is_named(project, tmp_path):
    assert list(lint(project, "tasks/body.yml", "tasks/orphan.yml")) == [("tasks/orphan.yml", 1)]
    write_project(tmp_path)
    (tmp_path / ".gpufleet-heavy").write_bytes(b"\xef\xbb\xbf# From Windows.\r\nmake (image\r\n")
    assert set(lint(tmp_path, "tasks/verify.yml").values()) == {
        ".gpufleet-heavy has 'make (image', which is no regular expression: missing ), unterminated subpattern."
    }
