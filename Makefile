# Every target sets up .venv by itself. It takes only make and Python 3.11 or later.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
FUZZ ?= checkpoint tfrecord result packed fcv1 lookalikes paddle csv rows
INSTALLED := $(VENV)/.installed
EMULATOR_PACKAGE := cloud.google.com/go/bigtable/cmd/emulator@v1.60.1
PRISM_PACKAGE := github.com/apache/beam/sdks/v2/go/cmd/prism@v2.78.0
FEAST_PACKAGE := feast[gcp]==0.69.0
STORAGE_PACKAGE := github.com/fsouza/fake-gcs-server@v1.56.1

.PHONY: postgres test-dask test-prism test-dataflow storage-emulator demo demo-embeddings demo-publish demo-federated test test-quick test-oldest test-all-flights test-kills test-snapshots test-publish test-java-reader test-feast test-huge lint protos schema fuzz bench emulator check-install install

demo: install
	$(BIN)/python examples/flights/nights.py

demo-embeddings: install
	$(BIN)/python examples/embeddings/nightly.py

demo-publish: install
	$(BIN)/python examples/publish/switch_models.py

demo-federated: install
	$(BIN)/python examples/federated/histogram.py

test: install
	$(BIN)/pytest -n 2 --dist worksteal --durations 15 $(ARGS)

test-quick: install
	$(BIN)/pytest -n 2 --dist worksteal -q -rfE --quick $(ARGS)

# With the lowest version that setup.py allows of each dependency.
test-oldest:
	mkdir -p build
	sed -n 's/^ *"\([^"]*\)>=\(.*\)",$$/\1==\2.*/p' setup.py > build/oldest.txt
	$(MAKE) test VENV=.venv-oldest PINS="--resolution lowest-direct --constraint build/oldest.txt"

test-all-flights: install
	SLICEBEAM_ALL_FLIGHTS=1 SLICEBEAM_REQUIRE_EMULATOR=1 $(BIN)/pytest --timeout 1200 tests/test_flights.py tests/sources/test_flights_everywhere.py

test-kills: install
	SLICEBEAM_KILLS=100 $(BIN)/pytest -n 2 tests/pipeline/test_crashes.py -k random_moment

test-snapshots: emulator install
	SLICEBEAM_SNAPSHOT_SEEDS=200 $(BIN)/pytest -n 2 tests/pipeline/test_snapshot_model.py

test-publish: emulator install
	SLICEBEAM_PUBLISH_STEPS=100 $(BIN)/pytest -n 2 -rP --timeout 1800 tests/reader/test_atomic.py

test-java-reader: emulator install
	SLICEBEAM_JAVA=1 SLICEBEAM_REQUIRE_EMULATOR=1 $(BIN)/pytest tests/reader/test_examples.py -k java

test-feast: .venv-feast/.installed emulator install
	SLICEBEAM_FEAST=.venv-feast SLICEBEAM_REQUIRE_EMULATOR=1 $(BIN)/pytest --timeout 600 tests/feast_store

# Feast gets an environment of its own, so that nothing else can come to depend on it.
.venv-feast/.installed: | $(BIN)/uv
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python .venv-feast
	$(BIN)/uv pip install --quiet --python .venv-feast/bin/python "$(FEAST_PACKAGE)"
	touch $@

test-huge: install
	SLICEBEAM_HUGE=1 $(BIN)/pytest --timeout 1200 tests/pipeline/test_huge.py

# With the replay of the staged job in clean environments, which `make test` leaves out.
test-dataflow: emulator storage-emulator install
	SLICEBEAM_CLEAN_REPLAY=1 SLICEBEAM_REQUIRE_EMULATOR=1 $(BIN)/pytest tests/dataflow

test-dask: emulator install
	SLICEBEAM_REQUIRE_EMULATOR=1 $(BIN)/pytest tests/clusters -k dask $(ARGS)

test-prism: .tools/prism emulator install
	SLICEBEAM_PRISM="$(CURDIR)/.tools/prism" SLICEBEAM_REQUIRE_EMULATOR=1 $(BIN)/pytest tests/clusters/test_prism.py

.tools/prism:
	GOBIN="$(CURDIR)/.tools" go install $(PRISM_PACKAGE)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

protos: install
	$(BIN)/python protos/generate.py

schema: install
	$(BIN)/python -m slicebeam.pipeline._config.schema > pipeline/job.schema.json

fuzz: install
	$(BIN)/uv pip install --quiet --python $(BIN)/python atheris
	for target in $(FUZZ); do $(BIN)/python -m fuzz $$target || exit; done

bench: emulator install
	$(BIN)/python -m benchmarks $(ARGS)

# Builds Google's Bigtable emulator from its Go module, unless this machine has it already.
emulator:
	@$(PYTHON) -m tests.support.emulator 2>/dev/null || { \
	  command -v go >/dev/null || exec $(PYTHON) -m tests.support.emulator; \
	  GOBIN="$(CURDIR)/.tools" go install $(EMULATOR_PACKAGE) && \
	  mv .tools/emulator .tools/cbtemulator && $(PYTHON) -m tests.support.emulator; }

# The storage emulator that honours conditional writes. Unoptimized, it builds much sooner.
.tools/fake-gcs-server:
	GOBIN="$(CURDIR)/.tools" go install -gcflags='all=-N -l -dwarf=false' $(STORAGE_PACKAGE)

storage-emulator: .tools/fake-gcs-server

# PostgreSQL's server, unless this machine has it already: Debian's as root, and otherwise conda-forge's.
postgres:
	@$(PYTHON) -m tests.support.postgres 2>/dev/null || { \
	  if [ "$$(id -u)" = 0 ] && command -v apt-get >/dev/null; then \
	    apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends postgresql; \
	  elif command -v micromamba >/dev/null; then \
	    micromamba create -q -y -p "$(CURDIR)/.tools/postgres" -c conda-forge postgresql; \
	  fi; \
	  $(PYTHON) -m tests.support.postgres; }

check-install: emulator install
	PYTHONPATH=. $(BIN)/python .ci/check_install.py

install: $(INSTALLED)

# Without bytecode, importing Beam takes six times as long.
$(INSTALLED): setup.py | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode $(PINS) -e ".[dev,examples]"
	touch $@

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet uv
