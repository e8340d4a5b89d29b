"""A systemd in memory, behind the command line of systemctl. The lab holds the code to the real one."""

from dataclasses import dataclass, field

from ansible_collections.gpufleet.admission.plugins.module_utils._os.children import Completed

INVERSES = {
    "Wants": "WantedBy", "Requires": "RequiredBy", "PartOf": "ConsistsOf", "Conflicts": "ConflictedBy",
    "Triggers": "TriggeredBy",
}  # fmt: skip


@dataclass
class Unit:
    name: str
    user: str | None = None
    holds: dict | None = field(default_factory=dict)  # The sizes of its process. None for a unit that has none.
    outside: dict | None = None  # Those of a container that it starts.
    properties: dict = field(default_factory=dict)
    takes: float = 0  # Seconds from its start until it is active.
    ready_after: float = 0  # And from then until its probe passes.
    dies_after: float | None = None
    stop_takes: float = 0
    enablement: str = "disabled"
    state: str = "inactive"
    sub_state: str = "running"
    job: bool = False
    since: float = 0
    until: float = 0

    @property
    def cgroup(self):
        return f"/user.slice/user@1000.service/{self.name}" if self.user else f"/system.slice/{self.name}"

    @property
    def container(self):
        return f"/system.slice/docker-{self.name.encode().hex():0<64}.scope"

    @property
    def is_up(self):
        return self.state in ("active", "activating")


class Systemd:
    def __init__(self, machine):
        self._machine = machine
        self.units = {}
        self.version = 255
        self.log = []  # Each start and stop that took effect, with its time.

    def add(self, name, running=True, user=None, **traits):
        """Traits with a capital are the unit's properties."""
        name = name if "." in name else f"{name}.service"
        properties = {key: traits.pop(key) for key in list(traits) if key[0].isupper()}
        traits.setdefault("holds", {} if name.endswith(".service") else None)
        unit = self.units[name] = Unit(name, user, properties=properties, **traits)
        if running:
            self._bring_up(unit)
            unit.state, unit.since = "active", self._machine.now - 1000
        return unit

    def related(self, unit, *kinds):
        names = [name for kind in kinds for name in unit.properties.get(kind, "").split()]
        for kind, inverse in INVERSES.items():
            if inverse in kinds:
                names += [
                    each.name for each in self.units.values() if unit.name in each.properties.get(kind, "").split()
                ]
        return [self.units[name] for name in names if name in self.units]

    def start(self, unit):
        unit.job = False
        if unit.is_up:
            return
        if any(each.is_up and unit.name in each.properties.get("Before", "").split() for each in self._barriers()):
            unit.job = True
            return
        self.log.append(("start", unit.name, self._machine.now))
        unit.state, unit.since = "activating", self._machine.now + unit.takes
        for other in self.related(unit, "Conflicts", "ConflictedBy"):
            self.stop(other)
        for other in self.related(unit, "Wants", "Requires"):
            self.start(other)
        self._bring_up(unit)
        self.advance()

    def stop(self, unit):
        unit.job = False  # A stop replaces a start that waits.
        if not unit.is_up:
            return
        self.log.append(("stop", unit.name, self._machine.now))
        if unit.state == "active" and unit.properties.get("ExecStop"):
            self._machine.end_all_in(unit.container)
        unit.state, unit.until = "inactive", self._machine.now
        self._machine.end_all_in(unit.cgroup)
        for other in self.related(unit, "RequiredBy", "ConsistsOf"):
            self.stop(other)
        for name in unit.properties.get("Before", "").split() if unit in self._barriers() else ():
            if name in self.units and self.units[name].job:
                self.start(self.units[name])
        self.advance()

    def _barriers(self):
        return [unit for unit in self.units.values() if unit.name.startswith("gpufleet-fence-")]

    def advance(self):
        now = self._machine.now
        for unit in list(self.units.values()):
            if unit.state == "activating" and now >= unit.since:
                unit.state = "active"
            if unit.state == "active" and unit.dies_after is not None and now >= unit.since + unit.dies_after:
                unit.state, unit.until = "failed", now
                self._machine.end_all_in(unit.cgroup)
            needed = unit.properties.get("StopWhenUnneeded") != "yes"
            if unit.state == "active" and not (needed or any(each.is_up for each in self.related(unit, "WantedBy"))):
                self.stop(unit)

    def _bring_up(self, unit):
        for cgroup, sizes in ((unit.cgroup, unit.holds), (unit.container, unit.outside)):
            if sizes is not None:
                self._machine.spawn(unit.name.partition(".")[0], cgroup, **sizes)

    def systemctl(self, argv, timeout, user):
        verb, *flags = argv[4 : argv.index("--")]
        names = argv[argv.index("--") + 1 :]
        found = [self._find(name, user) for name in names]
        if verb == "show":
            keys = flags[-1].removeprefix("--property=").split(",")
            line = "{1}" if "--value" in flags else "{0}={1}"
            shown = [self._show(name, unit, keys) for name, unit in zip(names, found)]
            return "\n".join("".join(line.format(*item) + "\n" for item in each.items()) for each in shown)
        if verb in ("list-jobs", "cancel", "daemon-reload"):
            return self._of_the_manager(verb, names, user)
        if verb == "is-enabled":
            return self._is_enabled(found[0])
        if None in found and not names[0].startswith("gpufleet-job-"):
            return Completed(5, "", f"Unit {names[found.index(None)]} not found.")
        for unit in filter(None, found):
            if verb in ("enable", "disable"):
                unit.enablement = f"{verb}d"
            elif verb == "start":
                self.start(unit)
                self._machine.take(0 if "--no-block" in flags else unit.since - self._machine.now, timeout)
            elif verb == "stop":
                self._machine.take(unit.stop_takes, timeout)
                self.stop(unit)
        return "".join(f"Also={unit.properties['Also']}" for unit in filter(None, found) if "Also" in unit.properties)

    def _of_the_manager(self, verb, jobs, user):
        if verb == "daemon-reload":
            self.log.append(("reload", user or "system", self._machine.now))
        units = list(self.units.values())
        for number in jobs:
            units[int(number)].job = False
        waiting = [each for each in units if each.job or each.state == "activating"]
        return "".join(f"{units.index(each)} {each.name} start waiting\n" for each in waiting)

    def _find(self, name, user):
        if name not in self.units and f"/etc/systemd/system/{name}" in self._machine.files:
            self.add(name, running=False, **self._as_barrier(name))
        known = (unit for unit in self.units.values() if name in (unit.name, unit.properties.get("Alias")))
        return next((unit for unit in known if unit.user == user), None)

    def _as_barrier(self, name):
        lines = self._machine.files[f"/etc/systemd/system/{name}"].decode().split()
        before = " ".join(line.removeprefix("Before=") for line in lines if line.startswith("Before="))
        is_barrier = name.startswith("gpufleet-fence-")
        return {"takes": 1e9, "Before": before, "StatusText": "The fence stands."} if is_barrier else {}

    def _is_enabled(self, unit):
        if unit and unit.enablement != "not-found":
            return unit.enablement
        old = Completed(1, "", "Failed to get unit file state for it: No such file or directory")
        return Completed(4, "not-found\n", "") if self.version >= 253 else old

    def _show(self, name, unit, keys):
        if unit is None:
            values = {"Id": name, "LoadState": "not-found", "ActiveState": "inactive", "SubState": "dead"}
            return {key: values.get(key, "") for key in keys}
        values = {
            "TimeoutStartUSec": "1min 30s",
            "TimeoutStopUSec": "1min 30s",
            **unit.properties,
            **{
                kind: " ".join(each.name for each in self.related(unit, kind))
                for kind in INVERSES.values()
                if kind in keys
            },
            "Id": unit.name,
            "LoadState": "loaded",
            "ActiveState": unit.state,
            "SubState": {"active": unit.sub_state, "activating": "start"}.get(unit.state, "dead"),
            "Job": "7" if unit.job or unit.state == "activating" else "",
            "ControlGroup": unit.cgroup if unit.is_up or self._machine.pids_in(unit.cgroup) else "",
            "ActiveEnterTimestampMonotonic": int(unit.since * 1e6),
            "ActiveExitTimestampMonotonic": int(unit.until * 1e6),
        }
        return {key: values.get(key, "") for key in keys}
