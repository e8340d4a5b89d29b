import platform
import sys
import tempfile
from pathlib import Path

from ansible.release import __version__

from . import copies, gate, layout, leases, outage, scale, slurm, status, vacate, waiters, watcher

print(f"ansible-core {__version__}, Python {platform.python_version()}, {platform.machine()}")
misses = 0
for benchmark in (copies, gate, layout, leases, outage, scale, slurm, status, vacate, waiters, watcher):
    if sys.argv[1:] and benchmark.__name__.rpartition(".")[2] not in sys.argv[1:]:
        continue
    with tempfile.TemporaryDirectory() as folder:
        for label, figure, limit in benchmark.measure(Path(folder)):
            over = limit is not None and figure > limit
            misses += over
            print(f"{label:72} {figure:8.2f}" + ("" if limit is None else f"  {'OVER' if over else 'within'} {limit}"))
sys.exit(bool(misses))
