"""A server with requests in flight, and a load balancer that only notes what it is told."""

from lab.host import wait_for
from support.engines import script
from support.serving import http_server, serve

READY = {"url": "http://localhost:8000/health", "timeout": 30}
DRAIN = {"begin": [["/opt/lb", "out"]], "idle": {"url": "http://localhost:8000/metrics"}, "end": [["/opt/lb", "in"]]}
_GET = "python3 -c 'import sys, urllib.request as r; print(r.urlopen(sys.argv[1]).read())' http://localhost:8000"


def serve_http(host):
    """The file /refuse-out, or /refuse-in, makes that call of the load balancer fail."""
    http_server(host)
    serve(host, "vllm", "ExecStart=sh -c 'python3 /opt/server.py & exec gpu-hold 99700'")
    script(host, "/opt/lb", 'test ! -e /refuse-$1; echo "$1 $(systemctl is-active vllm || true)" >>/lb')
    wait_for(lambda: host.run(f"{_GET}/health", check=False), "the server")


def told(host):
    """What the load balancer was told, each with the state of the unit `vllm` at that time."""
    return host.run("cat /lb", check=False).splitlines()


def send_slow_request(host):
    host.write("/opt/client", f"{_GET}/slow && echo answered >/request || echo cut off >/request")
    host.run("rm -f /finish /request; systemd-run --quiet sh /opt/client")
    wait_for(lambda: "} 1.0" in host.run(f"{_GET}/metrics"), "the request to arrive")


def fate_of_request(host):
    return wait_for(lambda: host.run("cat /request", check=False), "the request to end")
