"""The keys that the modules, the roles and the command really return, on a host with one of everything."""

import json

from support.serving import serve, stray

_TASKS = """
    - hosts: spark
      vars: {gpufleet_units: [{name: vllm, memory: 98GiB}], gpufleet_max_concurrent: 0, gpufleet_stable_for: 0}
      ignore_errors: true
      tasks:
        - {name: cli_installed, gpufleet.admission.cli_installed: }
        - {name: admit, gpufleet.admission.admit: }
        - {name: host_occupancy, gpufleet.admission.host_occupancy: }
        - ansible.builtin.raw: systemctl stop stray.scope
        - {name: pair_vacated, gpufleet.admission.pair_vacated: {state: vacated, token: t}}
        - {name: lease, gpufleet.admission.lease: {name: a, token: t, exclusive: false, need_memory: 1GiB}}
        - {name: lease, gpufleet.admission.lease: {name: b, token: t}}
        - {name: lease_info, gpufleet.admission.lease_info: }
        - {name: host_occupancy, gpufleet.admission.host_occupancy: }
        - name: guarded_command
          gpufleet.admission.guarded_command: {cmd: "true", token: t, exclusive: false, need_memory: 1GiB}
        - {name: gpufleet status, ansible.builtin.raw: gpufleet status --json}
        - {name: gpufleet admit, ansible.builtin.raw: gpufleet admit --json}
        - name: gpufleet run
          ansible.builtin.raw: gpufleet run --json --token t --no-exclusive --need-memory 1GiB -- true
        - {name: gpufleet restore, ansible.builtin.raw: gpufleet restore --json --token t}
        - {name: pair_vacated, gpufleet.admission.pair_vacated: {state: restored, token: t}}
        - {name: host_occupancy, gpufleet.admission.host_occupancy: }
        - ansible.builtin.raw: systemctl stop vllm
        - {name: place_survey, gpufleet.admission.place_survey: }
        - {ansible.builtin.include_role: {name: gpufleet.admission.place}, vars: {place_gpus: 1}}
        - {name: placement, ansible.builtin.debug: {msg: "{{ placement }}"}}
"""


def result_keys(controller, spark):
    serve(spark, "vllm")
    stray(spark, "100")
    lines = set()
    for record in controller.play(_TASKS).ends(0).records:
        name, result = record["task"], record["result"]
        if f"name: {name}," in _TASKS or f"- name: {name}\n" in _TASKS:
            value = json.loads(result["stdout"]) if name.startswith("gpufleet ") else result
            lines |= {f"result {name} {path}" for path in _paths(value)}
    return sorted(lines)


def _paths(value):
    if isinstance(value, list):
        for item in value:
            yield from _paths(item)
    elif isinstance(value, dict):
        for key, item in value.items():
            if not key.startswith("_") and key not in ("invocation", "exception"):
                yield key
                yield from (f"{key}.{path}" for path in _paths(item))
