PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: compiled demo test test-live test-rest test-slurm lint check-wheel check-installs bench bench-slurm bench-data faults soak reference constraints

$(VENV)/ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

# An install does this, but an editable one does not, and PYTHONDONTWRITEBYTECODE would have every process do it again.
compiled: $(VENV)/ready
	$(BIN)/python -m compileall -q shared coordinator agent client

demo: compiled
	PATH="$(abspath $(BIN)):$$PATH" sh examples/demo.sh

# The live tests mostly wait and the rest mostly compute, so they run side by side.
test: compiled
	$(MAKE) --jobs 2 --keep-going --output-sync test-live test-rest

test-live: $(VENV)/ready
	$(BIN)/python -m pytest tests/live $(ARGS)

test-rest: $(VENV)/ready
	nice $(BIN)/python -m pytest --ignore tests/live $(ARGS)

$(VENV)/workflow-tools/ready: tests/slurm/workflows/requirements.txt $(VENV)/ready
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --requirement $<
	touch $@

# These two need root, and Debian's slurm-wlm, slurmdbd, slurm-wlm-mysql-plugin and mariadb-server-core.
test-slurm: compiled $(VENV)/workflow-tools/ready
	unshare --net --pid --fork --kill-child --mount-proc sh -c '$(BIN)/python -m tests.slurm.record; exit $$?'
	DIBS_TEST_WORKFLOW_TOOLS=$(abspath $(VENV))/workflow-tools \
		unshare --net sh -c 'ip link set lo up && $(BIN)/python -m pytest tests/slurm $(ARGS)'

bench-slurm: compiled
	$(BIN)/python benchmarks/slurm.py

lint: $(VENV)/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# These install from a package index, outside the clone. ARGS="--python OLDEST --python NEWEST" tries others.
check-wheel:
	$(PYTHON) -m tests.installs uv:wheel

check-installs:
	$(PYTHON) -m tests.installs $(ARGS)

bench: compiled
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[bench]'
	$(BIN)/python benchmarks/launch.py
	$(BIN)/python benchmarks/placement.py
	$(BIN)/python benchmarks/scale.py
	$(BIN)/python benchmarks/scripting.py
	$(BIN)/python benchmarks/page.py
	$(BIN)/python benchmarks/corners.py

# These need the public data that DIBS_TEST_DATA names.
bench-data: $(VENV)/ready
	$(BIN)/python benchmarks/traces.py
	$(BIN)/python benchmarks/gpu_packing.py
	$(BIN)/python benchmarks/carbon.py speed
	$(BIN)/python benchmarks/carbon.py

faults: $(VENV)/ready
	$(BIN)/python -m tests.faults 0 10000

soak: compiled
	timeout 600 unshare --net $(BIN)/python -m tests.faults.soak

reference: $(VENV)/ready
	$(BIN)/python -m tests.manual > docs/reference.md

# Pins what is installed in the virtual environment now.
constraints:
	$(BIN)/pip list --format freeze --exclude dibs --exclude pip --exclude setuptools > constraints.txt
