"""Asking cloud endpoints, from the controller, whether they answer."""

from __future__ import annotations

from collections.abc import Mapping
from http.client import HTTPException
from urllib.error import HTTPError

from ansible.module_utils.urls import ConnectionError as UrlsError
from ansible.module_utils.urls import open_url

from ..module_utils._core.coerce import as_bool, as_list, as_mapping, check_keys
from ..module_utils._core.errors import OptionError
from ..module_utils._placement.work import Endpoint
from ..module_utils._vacate.probe_options import Probe, parse_probe

_OPTION = "cloud_endpoints"


def parse_endpoints(value: object) -> list[tuple[str, Probe]]:
    """Each endpoint's URL, and how to ask it."""
    endpoints = []
    for item in as_list(_OPTION, value):
        entry = item if isinstance(item, Mapping) else {"url": item}
        check_keys(_OPTION, entry, ["url"], ["probe", "headers", "timeout", "validate_certs"])
        asking = {
            "timeout": entry.get("timeout", "5s"),
            "headers": as_mapping(
                f"{_OPTION}.headers", entry.get("headers"), "{Authorization: Bearer KEY}", secret=True
            ),
            "validate_certs": as_bool(f"{_OPTION}.validate_certs", entry.get("validate_certs", True)),
        }
        probes = [parse_probe(_OPTION, {**asking, "url": url}) for url in (entry["url"], entry.get("probe")) if url]
        if not (probes and probes[0] and probes[-1]):
            raise OptionError(_OPTION, "an entry has no url")
        endpoints.append((probes[0].url, probes[-1]))
    return endpoints


def ask_in_turn(endpoints: list[tuple[str, Probe]]) -> tuple[Endpoint, ...]:
    """Ask the endpoints in turn, as far as the first that answers."""
    answers = []
    for url, probe in endpoints:
        trouble = _trouble(probe)
        answers.append(Endpoint(url, trouble is None, trouble))
        if trouble is None:
            break
    return tuple(answers)


def _trouble(probe: Probe) -> str | None:
    headers = dict(probe.headers)
    try:
        open_url(
            probe.url,
            headers=headers,
            unredirected_headers=list(headers),
            timeout=probe.timeout,
            validate_certs=probe.validate_certs,
            use_netrc=False,
        ).close()
    except HTTPError as error:
        return f"status {error.code}"
    except (OSError, HTTPException, UrlsError, ValueError) as error:
        cause = getattr(error, "reason", error)
        return str(getattr(cause, "strerror", None) or cause or type(cause).__name__)
    return None
