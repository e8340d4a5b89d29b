"""What the tests of the memory guard share."""

from support.fake_host import WRAPPER

BY_ITSELF = "The host starts them by itself once they fit; force overrides."
NEED = "The workloads stay down: they need 90.0 GiB plus 6.0 GiB of headroom, and the host has"
POOL = "it may be in the NVIDIA driver's pool, which `echo 2 > /proc/sys/vm/drop_caches` as root gives back"


def vacated(host, **traits):
    if "outside" in traits:
        host.add(ExecStop="docker stop", **WRAPPER, **traits)
    else:
        host.add(**{"holds": {"gpu": 90}, **traits})
    host.does("vacated")
