"""The room that several units, wrappers and targets need."""

import pytest

from ansible_collections.gpufleet.admission.plugins.module_utils._vacate.steps import CHECK
from ansible_collections.gpufleet.admission.plugins.module_utils._workloads.units import START_SCOPE
from support.fake_host import BUILD, WRAPPER
from support.room import NEED, vacated


@pytest.mark.parametrize(
    "first", [{"holds": {"gpu": 0, "managed": 50}}, {"outside": {"gpu": 50}}, {"holds": {"gpu": 50}}]
)
def test_what_already_runs_needs_no_room(host, first):
    host.options["units"] = ["model", {"name": "second", "memory": "40GiB"}]
    second = host.serve("second", 40)
    vacated(host, **first)
    second.dies_after = 0
    assert host.refuses("restored").startswith("Not restored: second.service is failed.")
    second.dies_after = None
    host.tmpfs["/dev/shm/x"] = 17
    refusal = host.refuses("restored")
    assert "they need 40.0 GiB" in refusal and "model.service" not in refusal
    host.tmpfs["/dev/shm/x"] = 16
    host.does("restored")


@pytest.mark.parametrize("first", [{"outside": {"gpu": 50}}, {"holds": {"gpu": 50}}])
def test_an_overestimate_does_not_keep_the_second_unit_down_either(host, first):
    host.options["units"] = ["model", {"name": "second", "memory": "80GiB"}]
    second = host.serve("second", 40)
    vacated(host, **first)
    second.dies_after = 0
    host.refuses("restored")
    second.dies_after = None
    assert host.does("restored")["warnings"] == []


@pytest.mark.parametrize("first", [{"holds": {"gpu": 50}}, {"outside": {"gpu": 50}}])
def test_a_unit_that_the_body_has_started_leaves_the_rest_of_the_measure_to_the_others(host, first):
    host.options["fence"] = False
    host.options["units"] = "model second"
    host.add("second", holds={"gpu": 0, "managed": 40})
    vacated(host, **first)
    host.systemd.start(host.systemd.units["model.service"])
    host.tmpfs["/dev/shm/x"] = 17
    assert "they need 40.0 GiB" in host.refuses("restored")
    host.tmpfs.clear()
    assert host.does("restored")["warnings"] == []


def test_a_container_that_outlives_its_wrappers_stop_is_never_doubled(host):
    host.add(outside={"gpu": 60}, OnFailure="alert.service", **WRAPPER)
    stray = host.spawn("stray", "/user.slice", gpu=19)
    assert "they need 79.0 GiB" in host.refuses("vacated")
    host.end(stray - 1)
    assert host.does("restored")["msg"] == "Restored model.service."


@pytest.mark.parametrize(
    "traits", [{"holds": {"gpu": 0.25, "managed": 89.75}}, {"outside": {"gpu": 90}, "ExecStop": "x"}]
)
def test_a_listed_target_stands_for_its_services(host, traits):
    host.options["units"] = "llm.target"
    host.add("llm.target")
    host.add(PartOf="llm.target", **traits)
    host.does("vacated")
    host.tmpfs["/dev/shm/x"] = 60
    assert host.refuses("restored").startswith(NEED)
    host.tmpfs.clear()
    host.does("restored")


def test_a_member_with_no_unit_needs_room_for_the_worker_that_its_head_stopped(host):
    host.options.update(units=[], pair="head,worker", members=["head", "worker"], member="worker")
    worker = host.spawn("ray", "/user.slice/session-1.scope", gpu=90)
    host.does("claimed")
    host.end(worker)
    host.does("stopped")
    host.tmpfs["/dev/shm/x"] = 17
    assert host.refuses("prepared").startswith(NEED)
    host.tmpfs["/dev/shm/x"] = 16
    host.failing.add("/proc/meminfo")
    assert "could not be read" in host.refuses("prepared")
    host.failing.clear()
    host.does("prepared", "started")
    host.spawn("ray", "/user.slice/session-2.scope", gpu=90)
    host.does("prepared", "restored")


def test_a_unit_that_is_back_and_has_grown_does_not_make_the_host_look_empty(host):
    host.options["fence"] = False
    host.options["units"] = "ollama model"
    ollama = host.serve("ollama", 0.5)
    vacated(host, holds={"gpu": 60})
    ollama.holds = {"gpu": 80}
    host.systemd.start(ollama)
    assert "they need 60.0 GiB plus 6.0 GiB of headroom, and the host has 32.0 GiB" in host.refuses("restored")


def test_a_unit_that_is_back_and_still_loads_is_promised_the_rest(host):
    host.options["fence"] = False
    host.options["units"] = "first model"
    first = host.serve("first", 50)
    vacated(host, holds={"gpu": 50})
    first.holds, host.tmpfs["/dev/shm/x"] = {"gpu": 1}, 7
    host.systemd.start(first)
    assert "has 104.0 GiB available, of which 49.0 GiB is promised" in host.refuses("restored")
    host.tmpfs["/dev/shm/x"] = 6
    host.does("restored")


def test_a_container_keeps_its_size_once_the_first_unit_is_up(host):
    host.options["units"] = "proxy model"
    host.add("proxy")
    vacated(host, outside={"gpu": 90})
    host.failing.add("model.service")
    host.refuses("restored")
    host.failing.clear()
    pid = host.spawn("python", BUILD, gpu=60)
    assert (host.refuses("restored")[: len(NEED)], host.running) == (NEED, {"proxy"})
    host.end(pid)
    host.does("restored")


def test_a_wrapper_that_the_body_restarted_does_not_keep_its_sidecar_down(host):
    host.options["fence"] = False
    host.options["units"] = "model api"
    host.add("api", holds={"anon": 1})
    vacated(host, outside={"gpu": 90})
    host.spawn("again", f"/system.slice/docker-{'f' * 64}.scope", gpu=90)
    host.systemd.units["model.service"].state = "active"
    host.does("restored")
    assert host.systemd.units["api.service"].state == "active"


def test_an_idle_server_is_warned_of_on_a_discrete_gpu_too_and_a_replaced_gpu_keeps_nothing_down(host):
    host.unified = False
    vacated(host, holds={"gpu": 1})
    host.spawn("python", BUILD, gpu=60)
    assert "GPU GPU-a could not be read (gpu_check is none)" in host.refuses("restored", gpu_check="none")
    assert "but GPU 0 has 20.0 GiB available where it had 80.0 GiB" in host.does("restored")["warnings"][0]
    host.end_all_in(BUILD)
    host.does("vacated", token="u")
    answer = host._nvidia_smi
    host._nvidia_smi = lambda query: answer(query).replace("GPU-a", "GPU-b")
    assert "(the driver does not list it)" in host.refuses("restored", token="u")
    host.reboot()
    host.idle(1)
    assert host.running == {"model"}


def test_a_timer_beside_the_model_does_not_hide_that_memory_is_unread_or_much_is_gone(host):
    host.add("model.timer", Triggers="model.service")
    vacated(host, holds={"anon": 1})
    host.failing.add("/proc/meminfo")
    assert host.refuses("restored").startswith("The workloads stay down: the host's memory could not be read (")
    host.failing.clear()
    host.tmpfs["/dev/shm/x"] = 50
    (warning,) = host.does("restored")["warnings"]
    assert warning.startswith("The workloads fit as they were at the stop, but the host has 62.0 GiB available")


class TestADiscreteGpu:
    @pytest.fixture(autouse=True)
    def discrete(self, host):
        host.unified = False

    def test_it_is_still_judged_after_a_reboot(self, host):
        vacated(host, holds={"gpu": 60})
        host.reboot()
        pid = host.spawn("python", BUILD, gpu=21)
        assert "they need 60.0 GiB, and GPU 0 has 59.0 GiB available" in host.refuses("restored")
        host.processes[pid].gpu = 20
        host.does("restored")

    def test_a_model_that_filled_it_passes_within_a_hundredth(self, host):
        vacated(host, holds={"gpu": 80})
        pid = host.spawn("python", BUILD, gpu=0.81)
        assert "they need 80.0 GiB, and GPU 0 has 79.2 GiB available" in host.refuses("restored")
        host.processes[pid].gpu = 0.79
        host.does("restored")

    @pytest.mark.parametrize(("taken", "warnings"), [(7.9, 0), (8, 1)])
    def test_a_tenth_of_it_gone_draws_the_warning(self, host, taken, warnings):
        vacated(host, holds={"gpu": 1})
        host.spawn("python", BUILD, gpu=taken)
        assert [text.partition(" where")[0] for text in host.does("restored")["warnings"]] == [
            "The workloads fit as they were at the stop, but GPU 0 has 72.0 GiB available"
        ] * warnings


def test_of_two_containers_only_the_one_that_is_still_down_needs_room(host):
    host.options["units"] = "model second"
    second = host.add("second", outside={"gpu": 30}, ExecStop="docker stop", **WRAPPER)
    vacated(host, outside={"gpu": 50})
    host.failing.add(second.name)
    host.refuses("started")
    host.failing.clear()
    host.tmpfs["/dev/shm/x"] = 27
    assert host.refuses("restored").startswith("The workloads stay down: they need 30.0 GiB plus 6.0 GiB")
    host.tmpfs["/dev/shm/x"] = 26
    host.does("restored")


def test_what_runs_needs_no_room_though_a_timer_is_back_beside_it(host):
    host.options["units"] = "model second"
    second = host.serve("second", 40)
    host.add("model.timer", Triggers="model.service")
    vacated(host, holds={"gpu": 0, "managed": 50})
    second.dies_after = 0
    host.refuses("restored")
    assert host.running == {"model", "model.timer"}
    second.dies_after = None
    host.does("restored")


def test_a_unit_that_never_ran_gets_no_allowance_on_a_host_that_is_nearly_as_empty(host):
    host.options.update(units=["model", {"name": "second", "memory": "86GiB"}], revive=True)
    host.serve("second", 86, running=False)
    vacated(host, holds={"gpu": 20})
    host.tmpfs["/dev/shm/x"] = 1
    assert host.refuses("restored").startswith("The workloads stay down: they need 106.0 GiB plus 6.0 GiB")
    host.tmpfs.clear()
    host.does("restored")
    assert host.running == {"model", "second"}


@pytest.mark.parametrize(("unit", "done"), [(f"{START_SCOPE}a-b.scope", True), ("build.service", False)])
def test_what_a_start_command_has_brought_back_is_no_leftover(host, unit, done):
    host.options["fence"] = False
    host.options["units"] = "model api"
    host.add("api", holds={"anon": 1})
    vacated(host, outside={"gpu": 90})
    host.spawn("again", f"/system.slice/{unit}", gpu=90)
    host.systemd.units["model.service"].state = "active"
    assert host.call("restored")["done"] == done


@pytest.mark.parametrize(("declared", "room"), [(None, 106), ("100GiB", 116)])
def test_a_check_tells_the_largest_need_that_the_stop_would_make_room_for(host, declared, room):
    host.options["units"] = [{"name": "model", "memory": declared}]
    host.serve()
    assert host.call(CHECK, check_mode=True)["room"] == room << 30


def test_it_tells_none_if_some_unit_shows_nothing_of_what_it_holds(host):
    host.options["units"] = "model wrapper"
    host.serve()
    host.add("wrapper", **WRAPPER)
    assert host.call(CHECK, check_mode=True)["room"] is None
