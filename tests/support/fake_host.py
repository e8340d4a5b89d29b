"""A fake Machine with the collection at work on it: a caller's steps, and the host's own restore."""

import functools
import json
import re

from ansible_collections.gpufleet.admission.plugins.module_utils._gate.admission import judge
from ansible_collections.gpufleet.admission.plugins.module_utils._gate.host import read_host
from ansible_collections.gpufleet.admission.plugins.module_utils._leases.leasing import Leasing
from ansible_collections.gpufleet.admission.plugins.module_utils._leases.options import parse_booking
from ansible_collections.gpufleet.admission.plugins.module_utils._options.request import parse_request
from ansible_collections.gpufleet.admission.plugins.module_utils._options.settings import parse_settings
from ansible_collections.gpufleet.admission.plugins.module_utils._report.history import parse_entry
from ansible_collections.gpufleet.admission.plugins.module_utils._state.record_file import VACATES
from ansible_collections.gpufleet.admission.plugins.module_utils._vacate.auto_restore import AutoRestorer
from ansible_collections.gpufleet.admission.plugins.module_utils._vacate.dispatcher import StepDispatcher
from ansible_collections.gpufleet.admission.plugins.module_utils._vacate.fence.watch import FenceWatch
from support.fake_machine import FakeMachine

BUILD = "/system.slice/build.service"
WRAPPER = {"holds": None, "Type": "oneshot", "RemainAfterExit": "yes"}
WANTED_AT_BOOT = "/etc/systemd/system/multi-user.target.wants/"


class FakeHost(FakeMachine):
    def __init__(self):
        super().__init__()
        self.options = {"units": "model", "token": "t"}
        self.journal = []
        self._processes = {}

    def add(self, name="model", **traits):
        return self.systemd.add(name, **traits)

    def serve(self, name="model", size=90, **traits):
        return self.add(name, holds={"gpu": size}, **traits)

    def call(self, state, check_mode=False, **options):
        return StepDispatcher(self, {**self.options, "state": state, **options}, lambda: b"code").call(check_mode)

    def does(self, *states, **options):
        for state in states:
            result = self.call(state, **options)
            assert result["done"], result["msg"]
        return result

    def refuses(self, state, **options):
        result = self.call(state, **options)
        assert (result["done"], result["pending"]) == (False, False), result["msg"]
        return result["msg"]

    def leasing(self, name="work", job=None, **options):
        options = {"name": name, "holder": "ci", "max_concurrent": 0, "max_share": 1, **options}
        return Leasing(self, parse_settings(options), parse_booking(options, job))

    def gate(self, **options):
        settings = parse_settings({**self.options, **options})
        return judge(read_host(self, settings), settings, parse_request(options))

    def idle(self, seconds, pace=0.5):
        """Let time pass, in which each restore unit and fence that runs does what is due."""
        end = self.now + seconds
        while self.now < end:
            # The fences first: a real one goes on while a restore waits.
            for unit in sorted(self.systemd.units.values(), key=lambda each: "-fence-" not in each.name):
                own = re.fullmatch(r"gpufleet-(restore|fence)-([^.]*)(\.part[0-9]+)?\.service", unit.name)
                if own and unit.is_up and self._is_over(*own.groups()):
                    self._processes.pop(own.groups())
                    self.systemd.stop(unit)
            self.sleep(pace)

    def _is_over(self, kind, token, part):
        if (kind, token, part) not in self._processes:
            make = AutoRestorer if kind == "restore" else functools.partial(FenceWatch, works=not part)
            self._processes[kind, token, part] = make(self, token, self.journal.append)
        process = self._processes[kind, token, part]
        if kind == "fence":
            return not process.tick()
        process.show_life(0)
        return process.tick()

    def pass_the_deadline(self):
        self.sleep(self.record.due - self.now)
        self.idle(1)

    def restart_restorers(self):
        self._processes.clear()

    def reboot(self, soft=False):
        self.cut_power(soft)
        self.restart_restorers()
        for unit in sorted(self.systemd.units.values(), key=lambda unit: not unit.name.startswith("gpufleet-fence-")):
            if unit.enablement == "enabled" or WANTED_AT_BOOT + unit.name in self.files:
                self.systemd.start(unit)

    @property
    def events(self):
        return [(each["event"], each["who"], each["msg"]) for each in map(parse_entry, self.entries)]

    def said_by_the_fence(self):
        return [msg for event, _who, msg in self.events if event == "fence"]

    @property
    def state(self):
        return VACATES.read(self)

    @property
    def record(self):
        return self.state.record

    @property
    def outcome(self):
        return self.state.outcomes[0].result, self.state.outcomes[0].by

    @property
    def file(self):
        return json.loads(self.files[VACATES.on_disk])

    @property
    def running(self):
        names = (unit.name for unit in self.systemd.units.values() if unit.is_up)
        return {name.removesuffix(".service") for name in names if not name.startswith(("gpufleet-", "sysinit"))}

    def times(self, verb):
        """When each unit last started, or stopped, in that order."""
        events = [(name.removesuffix(".service"), at) for what, name, at in self.systemd.log if what == verb]
        return {name: at for name, at in events if not name.startswith("gpufleet-")}
