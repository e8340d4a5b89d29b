"""The one adapter between the collection's code and AnsibleModule."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from typing import Any

from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.common.arg_spec import ArgumentSpecValidator

from ._payload import compile_once, imports_are_done

compile_once()  # It takes effect for the files that have yet to be imported.

from ._core.errors import OptionError, ReadError, Refused
from ._core.options import SEALED_OPTIONS, Options, with_defaults

Result = dict[str, Any]


def run_module(body: Callable[[Mapping[str, Any], bool], Result], *groups: Options) -> None:
    """Call `body(options, check_mode)` and exit with its result. `failed` and `warnings` in it are acted on."""
    spec = {name: dict(option) for group in (*groups, SEALED_OPTIONS) for name, option in group.items()}
    module = AnsibleModule(argument_spec=spec, supports_check_mode=True)
    imports_are_done()
    try:
        result = {"changed": False, **body(with_defaults(_unsealed(module.params, spec), *groups), module.check_mode)}
    except OptionError as error:
        result = {"changed": False, "failed": True, "msg": str(error), "invalid_option": error.option}
    except Refused as error:
        result = {"changed": False, "failed": True, "msg": str(error)}
    except ReadError as error:
        result = {"changed": False, "failed": True, "msg": f"Could not read this host: {error}.", "cause": error.cause}
    # An older release may have left bytes that are not UTF-8 in the host's state, and Ansible refuses those.
    result = json.loads(json.dumps(result, ensure_ascii=False).encode(errors="replace"))
    for warning in result.pop("warnings", ()):
        module.warn(warning)
    if result.pop("failed", False):
        module.fail_json(**result)
    module.exit_json(**result)


def _unsealed(params: Mapping[str, Any], spec: Options) -> Mapping[str, Any]:
    if not params.get("sealed"):
        return params
    options = dict(params, sealed=None)
    try:
        sealed = [(name, value, spec[name]) for name, value in json.loads(params["sealed"]).items()]
    except (AttributeError, KeyError, ValueError):
        raise OptionError("sealed", "is for the collection's own use") from None
    for name, value, option in sealed:
        checked = ArgumentSpecValidator({name: option}).validate({name: value})
        if checked.error_messages:
            raise OptionError(name, checked.errors.msg)
        options[name] = checked.validated_parameters[name]
    return options
