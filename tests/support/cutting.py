"""Hosts that are about to be cut over."""

from support.serving import WORKER, install
from support.vacating import running, state

ROLLED_BACK = [("rolled_back", "bracket")]


def install_models(host, name):
    """It serves an enabled `vllm`, and has its own next unit: `head-2`, `worker-2` and so on."""
    install(host, "vllm", WORKER)
    host.run("systemctl enable --now vllm")
    install(host, f"{name}-2", f"ExecCondition=test ! -e /broken\n{WORKER}")


def serving(host):
    """The model units that run, and those that are enabled."""
    enabled = host.run("ls /etc/systemd/system/multi-user.target.wants").split()
    return tuple({unit[:-8] for unit in units if "vllm" in unit or "-2" in unit} for units in (running(host), enabled))


def assert_serving(hosts, *names):
    assert [serving(host) for host in hosts] == [({name}, {name}) for name in names]
    assert [state(host)["record"] for host in hosts] == [None] * len(hosts)
