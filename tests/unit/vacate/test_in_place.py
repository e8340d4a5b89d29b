"""A cutover whose workloads are their own successors, and the files that it saves."""

import os

import pytest

from ansible_collections.gpufleet.admission.plugins.module_utils._core.errors import OptionError, ReadError, Refused
from ansible_collections.gpufleet.admission.plugins.module_utils._os.machine import Machine
from ansible_collections.gpufleet.admission.plugins.module_utils._vacate.options import parse_vacate_options
from ansible_collections.gpufleet.admission.plugins.module_utils._vacate.saved_files import (
    put_back,
    read_files,
    save_files,
)
from ansible_collections.gpufleet.admission.plugins.module_utils._workloads.containers.compose import differences

ENV, NEW, UNIT = "/etc/model.env", "/etc/new.env", "/etc/systemd/system/model.service"
SAVED = "/var/lib/gpufleet/restore-t.files"
OLD = (b"\xff old", 0o640, (1000, 7))


@pytest.fixture
def model(host):
    host.write(ENV, *OLD)
    host.options.update(cutover_in_place=True, cutover_files=[ENV, NEW])
    return host.serve(enablement="enabled")


def change_the_files(host):
    host.does("claimed", "stopped")
    for path in (ENV, NEW):
        host.write(path, b"new", 0o666)


def reloads(host):
    return [name for what, name, _at in host.systemd.log if what == "reload"]


def test_it_never_has_nothing_to_do_and_a_commit_keeps_the_new_files(host, model):
    assert host.does("compared")["current"] is False
    change_the_files(host)
    assert host.modes[SAVED] == 0o600
    assert host.does("tried", "proven", "committed", "restored")["msg"] == "Upgraded model.service."
    assert (host.running, model.enablement, host.state.retired, reloads(host)) == ({"model"}, "enabled", (), [])
    assert [host.files.get(path) for path in (ENV, NEW, SAVED)] == [b"new", b"new", None]


@pytest.mark.parametrize("recover", ["role", "deadline", "boot"])
@pytest.mark.parametrize("tried", [False, True])
def test_every_rollback_puts_the_files_back(host, model, recover, tried):
    change_the_files(host)
    host.does("read", *["tried"] * tried)
    {"role": lambda: host.does("restored"), "deadline": host.pass_the_deadline, "boot": host.reboot}[recover]()
    host.idle(10)
    assert (host.read_file(ENV, 99), host.read_file(NEW, 99)) == (OLD, None)
    assert (host.running, host.outcome[0]) == ({"model"}, "rolled_back")


@pytest.mark.parametrize(
    ("harm", "why"),
    [
        (lambda host: host.files.update({SAVED: b"{"}), f"the saved files in {SAVED} cannot be read"),
        (lambda host: host.full.add(ENV), f"{ENV} could not be put back: No space left on device"),
    ],
    ids=["damaged", "full"],
)
def test_the_failed_version_is_not_started_in_place_of_the_old(host, model, harm, why):
    change_the_files(host)
    harm(host)
    problem = f"The upgrade could not be undone: {why}."
    assert (host.refuses("restored"), host.running) == (
        f"{problem} The workloads stay down; force starts them as they are.",
        set(),
    )
    assert (host.does("restored", force=True)["warnings"], host.running) == ([problem], {"model"})


def test_a_file_that_cannot_be_saved_stops_nothing(host, model):
    host.failing.add(ENV)
    assert (
        host.refuses("claimed") == f"{ENV} of cutover_files cannot be saved: Input/output error. Nothing was stopped."
    )
    host.failing.clear()
    host.full.add(SAVED)
    assert host.refuses("claimed") == (
        "The cutover's files could not be saved: No space left on device. Nothing was stopped."
    )
    assert (host.record, [path for path in host.files if "restore-t" in path]) == (None, [])


def test_a_units_file_is_reloaded_while_the_host_is_vacant_each_way(host, model):
    host.does("claimed", "stopped", "tried", "restored", cutover_files=[UNIT])
    events = [what for what, name, _at in host.systemd.log if not name.startswith("gpufleet-")]
    assert events == ["stop", "reload", "start"] * 2


def test_where_nothing_runs_what_is_listed_is_tried_and_a_rollback_leaves_it_down(host, model):
    host.systemd.stop(model)
    host.does("claimed", "stopped", "tried")
    assert host.running == {"model"}
    host.does("restored")
    assert host.running == set()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cutover_files": ["a.env"]}, "cutover_files: 'a.env' is not the full path of a file"),
        ({"cutover_files": "/etc/*.env"}, "cutover_files: '/etc/*.env' is a pattern; name each file"),
        (
            {"cutover_in_place": True, "cutover_units": "new"},
            "cutover_in_place: keeps the workloads, so leave out cutover_units and cutover_workloads",
        ),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(OptionError) as error:
        parse_vacate_options(options)
    assert str(error.value) == message


@pytest.mark.parametrize(
    ("config", "found"),
    [
        ({"image": "a:1", "environment": {"KEY": "x=y", "UNSET": None}, "command": ["serve"]}, []),
        ({"volumes": [{"type": "bind", "source": "/models/", "target": "/m"}, {"type": "volume"}]}, []),
        ({"image": "a:2", "environment": {"KEY": ""}, "command": ["other"]}, ["image", "value of KEY", "command"]),
        ({"volumes": [{"type": "bind", "source": "/root/models", "target": "/m"}]}, ["folder for /m"]),
    ],
)
def test_where_composes_files_differ_from_a_container(config, found):
    made = {"Image": "a:1", "Env": ["KEY=x=y", "PATH=/bin"], "Cmd": ["serve"]}
    assert list(differences(config, {"Config": made, "Mounts": [{"Source": "/models", "Destination": "/m"}]})) == found


def test_a_link_is_put_back_with_the_file_that_it_led_to(tmp_path):
    link, old, new, store = (tmp_path / name for name in ("model.env", "old.env", "new.env", "saved"))
    old.write_text("old")
    link.symlink_to("old.env")
    save_files(Machine(), [str(link)], str(store))
    link.write_text("changed")
    link.unlink()
    link.symlink_to(new)
    put_back(Machine(), str(store))
    assert (os.readlink(link), old.read_text()) == ("old.env", "old")


@pytest.mark.parametrize("target", ["weights", os.devnull])
def test_a_link_to_a_folder_or_to_the_null_device_is_saved_alone(tmp_path, target):
    (tmp_path / "weights").mkdir()
    (link := tmp_path / "current").symlink_to(target)
    found = read_files(Machine(), [str(link)])
    assert {path: file.data for path, file in found.items()} == {str(link): target.encode()}


def test_a_file_of_more_than_16_mib_is_refused(tmp_path):
    (path := tmp_path / "weights").write_bytes(bytes(16 << 20))
    assert len(read_files(Machine(), [str(path)])[str(path)].data) == 16 << 20
    os.truncate(path, (16 << 20) + 1)
    with pytest.raises(Refused) as refusal:
        read_files(Machine(), [str(path)])
    assert str(refusal.value) == (
        f"{path} of cutover_files cannot be saved: It is not a plain file of up to 16 MiB. Nothing was stopped."
    )


def test_nothing_is_put_back_through_a_folder_that_has_become_a_link(tmp_path):
    folder, moved, store = (tmp_path / name for name in ("conf", "moved", "saved"))
    folder.mkdir()
    (path := folder / "model.env").write_text("old")
    save_files(Machine(), [str(path)], str(store))
    path.write_text("new")
    folder.rename(moved)
    folder.symlink_to(moved)
    with pytest.raises(ReadError) as error:
        put_back(Machine(), str(store))
    assert str(error.value) == f"{path} could not be put back, since {folder} now leads elsewhere"
    assert path.read_text() == "new"
    folder.unlink()
    moved.rename(folder)
    put_back(Machine(), str(store))
    assert path.read_text() == "old"
