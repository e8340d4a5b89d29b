# install, uninstall  the gpufleet command on this machine, with what discover finds here; they need root
# run   show the verdict of this machine, or of the hosts of INVENTORY; SUBJECT and NEED make the request
# test  everything that this machine can run: lint, sanity, package, unit and lab
# test-long  the slow lab tests, and the rest once more on Debian 13, on Docker 28 and with Compose 5
# page  the fleet page in Chromium, with screenshots; part of test-long
# vm    the main job on a real kernel, in a QEMU guest
# gpu   the readers and the allocation check on this machine's real GPUs; FLAGS are those of gpufleet doctor
# demo  the incident and its remedy, on a lab pair
# demo-rolling  a rolling upgrade behind HAProxy that drops no request, and a control that drops some
# demo-night  a pair under load meets a runaway, a hang and a power cut, with nobody present
# role-tables  write the variable tables of the roles' READMEs from their argument specs
# bench, mutate, fuzz: the costs, whether the tests bite, and whether the parsers hold

PYTHON ?= python3
VENV := .venv
OTHER_CORES := oldest newest
ON_EVERY_CORE := tests/integration/test_cores.py tests/unit/placement/test_routing.py
SYSTEMD_ROLE_TESTS := $(addprefix tests/integration/test_,gate.py guard.py vacate_recovery.py upgrade.py)
CONTAINER_TESTS := $(wildcard $(addprefix tests/host/test_,containers_*.py copy.py launchers.py))
SECONDS ?= 60
SIDE_BY_SIDE = $(MAKE) --no-print-directory --jobs=2 --output-sync=target
LINK := .build/collections/ansible_collections/gpufleet/admission

export PATH := $(CURDIR)/$(VENV)/bin:$(PATH)
export ANSIBLE_COLLECTIONS_PATH := $(CURDIR)/.build/collections
export ANSIBLE_HOME := $(CURDIR)/.build/ansible
export PYTHONPATH := $(CURDIR)/.build/collections:$(CURDIR)/tests
export HYPOTHESIS_STORAGE_DIRECTORY := $(CURDIR)/.build/cache/hypothesis
export INVENTORY SUBJECT NEED
# pip would compile thousands of files that nothing imports. Python compiles the rest when it first needs them.
export PIP_COMPILE := false
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install uninstall run test test-long lint sanity package unit lab lab-image lab-tests long-tests page lab-up lab-down vm gpu demo demo-rolling demo-night bench mutate fuzz role-tables dev lab-needs

run: $(VENV)/run.installed | $(LINK)
	@set -- -i localhost, -c local -e ansible_python_interpreter='{{ansible_playbook_python}}'; \
	[ -z "$$INVENTORY" ] || set -- -i "$$INVENTORY"; \
	[ -z "$$NEED" ] || set -- "$$@" -e "need_memory='$$NEED'"; \
	ANSIBLE_INVENTORY_UNPARSED_FAILED=true ansible-playbook "$$@" tools/run.yml

test: dev
	@needs=$$(tools/lab-needs) || true; set -e; \
	if [ -n "$$needs" ] && [ -n "$$CI" ]; then echo "The lab needs $$needs, and CI may leave nothing out."; exit 1; fi; \
	if [ -z "$$needs" ]; then $(SIDE_BY_SIDE) sanity lint package lab-image unit; $(MAKE) --no-print-directory lab; \
	else $(SIDE_BY_SIDE) sanity lint package unit; \
	echo "LEFT OUT: molecule, tests/host and tests/integration, because the lab needs $$needs."; fi

lint: dev
	ruff check .
	ruff format --check --quiet .
	MYPYPATH=.build/collections env -u PYTHONPATH mypy -p ansible_collections.gpufleet.admission.plugins
	MYPYPATH=lint env -u PYTHONPATH mypy lint tools/role_tables.py
	ansible-lint --offline -q

sanity: dev
	tools/sanity

package: dev
	tools/package

unit: dev
	pytest -q -n 2 tests/unit

lab: dev lab-needs
	@tools/with-lab $(MAKE) --no-print-directory lab-tests

lab-image: dev lab-needs
	python -m lab image

lab-tests:
	molecule converge
	molecule verify
	pytest -q -n 3 --dist worksteal -m "not long" tests/host tests/integration
	@set -e; for core in $(OTHER_CORES); do tools/with-venv $$core pytest -q -n 2 $(ON_EVERY_CORE); done

test-long: dev lab-needs page $(VENV)/rolling.installed
	@tools/with-lab $(MAKE) --no-print-directory long-tests

long-tests:
	pytest -q -n 3 --dist worksteal -m long tests/host tests/integration
	LAB_IMAGE=debian13 pytest -q -n 3 --dist worksteal -m "not engines" tests/host $(SYSTEMD_ROLE_TESTS)
	LAB_IMAGE=docker28 pytest -q -n 3 --dist worksteal -m "engines and not docker28" $(CONTAINER_TESTS)
	LAB_IMAGE=docker28 LAB_COMPOSE=5 pytest -q -n 3 --dist worksteal -m compose tests/host

page: dev $(VENV)/browser.installed
	@command -v chromium >/dev/null || needs=$$(tools/lab-needs chromium:chromium) || { echo "It needs chromium."; exit 1; }
	pytest -q tests/browser

lab-up: dev lab-needs
	molecule destroy
	molecule create

lab-down: dev
	molecule destroy

vm: dev
	@needs=$$(tools/lab-needs qemu-system-x86_64:qemu-system-x86 mkfs.ext4:e2fsprogs) || { echo "It needs $$needs."; exit 1; }
	pytest -v -x tests/vm

# With the system's Python: the first entry of the PATH is the venv's.
install uninstall:
	@PATH="$${PATH#*:}" $(PYTHON) -B -E tools/install.py $@

gpu:
	@PATH="$${PATH#*:}" $(PYTHON) -B -E tools/check_gpu.py $(FLAGS)

demo: dev lab-needs
	@ANSIBLE_DISPLAY_SKIPPED_HOSTS=false tools/with-lab \
		ansible-playbook -i .build/lab/inventory.json -i tools/demo/inventory.yml tools/demo/demo.yml

demo-rolling: dev lab-needs $(VENV)/rolling.installed
	@tools/with-lab python -m rolling

demo-night: dev lab-needs
	@tools/with-lab python -m night

bench: dev lab-needs
	@tools/with-lab python -m benchmarks $(ONLY)

mutate: dev
	python -m mutation $(ONLY)

fuzz: dev $(VENV)/fuzz.installed
	python -m fuzz $(SECONDS) $(ONLY)

role-tables: dev
	python tools/role_tables.py

lab-needs:
	@needs=$$(tools/lab-needs) || { echo "The lab needs $$needs."; exit 1; }

dev: $(VENV)/dev.installed | $(LINK)

$(VENV)/%.installed: requirements/%.txt requirements/run.txt requirements/pytest.txt
	test -x $(VENV)/bin/pip || $(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install --quiet --disable-pip-version-check -r $<
	@touch $@

# The checkout as a collection, with live edits.
$(LINK):
	@mkdir -p $(@D)
	@ln -sfn ../../../.. $@
