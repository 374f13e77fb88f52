# Every target does its own set-up. What it downloads or builds goes to the cache folder, which clones share.

SHELL := bash
.SHELLFLAGS := -euo pipefail -c
.NOTPARALLEL:
.DEFAULT_GOAL := help

export TIEOUT_CACHE := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/tieout
CARGO_TARGET_DIR ?= $(TIEOUT_CACHE)/target
export CARGO_TARGET_DIR
export PYTHONPATH := $(CURDIR)/integration

NEED := integration/scripts/need
CARGO := integration/scripts/cargo-in-turn
PYTHON := integration/scripts/python
PYPROJECT := integration/pyproject.toml
RUST_TOOLS := cargo cc pkg-config openssl-headers
JAVA_TOOLS := jdk mvn
SERVERS := alertmanager postgresql postgresql-16 mariadb mysql minio promtool

# This clone's own copies: another clone may rebuild the shared ones at any time.
DEV_BIN := $(CURDIR)/target/bin/dev/tieout
TOY_BIN := $(CURDIR)/target/bin/dev/tieout-toy
RELEASE_BIN := $(CURDIR)/target/bin/release/tieout

.PHONY: help demo drill test lint bench bench-flink bench-iceberg bench-kafka bench-postgres test-install build build-release build-job
.PHONY: bench-workers build-toy dist test-kubernetes survive failover soak keep-fixture
.PHONY: test-rust test-java test-python test-releases lint-rust lint-python lint-page

help:
	@echo 'make demo            a real Flink job and the service, on seeded orders with planted faults [ARGS=--stay]'
	@echo 'make drill           from faults to a settled period: alert, repair, write-off, freeze and report'
	@echo 'make test            every check and test; or test-rust, test-java, test-python [ARGS="-k gate"]'
	@echo 'make test-releases   the Python package and tests of each release, from git, against this binary'
	@echo 'make survive         200 kills, a fault at every step of a commit, and strict reads under churn [TIEOUT_SEED=2]'
	@echo 'make failover        50 kills, freezes and cut-offs of a leader under a Flink job, and how soon the gate answers again'
	@echo 'make keep-fixture    keep a data folder and a shared ledger of this version, which later ones must open'
	@echo 'make lint            formatting, lints and types'
	@echo 'make bench           tieout diff against DuckDB, Polars and DataFusion; or the service [ARGS=--help]'
	@echo 'make bench-flink     what the connector costs a Flink job'
	@echo 'make bench-kafka     how fast a window is read from a Kafka topic'
	@echo 'make bench-iceberg   what equality deletes add to the read of an Iceberg table'
	@echo 'make bench-postgres  how fast a window is read from PostgreSQL'
	@echo 'make bench-workers   the processor time and the bytes that it costs to compare on workers [ARGS=--help]'
	@echo 'make soak            35 days in compressed time: what tieout costs PostgreSQL, Paimon and the job [ARGS=--help]'
	@echo 'make dist            an archive, a wheel with the binary, the Flink jars and checksums, in target/dist'
	@echo 'make test-kubernetes a real API server judges the example manifests, in a dry run'
	@echo 'make test-install    cargo install, then serve and reconcile from outside the checkout'

demo drill:
	@$(NEED) $(RUST_TOOLS) $(JAVA_TOOLS) python $(if $(filter drill,$@),postgresql)
	@$(MAKE) --no-print-directory build build-job >&2
	@TIEOUT_BIN="$(DEV_BIN)" $(PYTHON) -m $@ $(ARGS)

test:
	@$(NEED) $(RUST_TOOLS) rustfmt clippy $(JAVA_TOOLS) git python npm chromium $(SERVERS)
	@$(MAKE) --no-print-directory lint test-rust test-java test-python test-releases

survive: build
	@$(NEED) python postgresql
	TIEOUT_SURVIVE=long TIEOUT_BIN="$(DEV_BIN)" $(PYTHON) -m pytest integration/tests/survival \
	  integration/tests/databases/test_strict_reads.py $(ARGS)

failover: build build-job
	@$(NEED) python postgresql
	TIEOUT_FAILOVER=long TIEOUT_BIN="$(DEV_BIN)" $(PYTHON) -m pytest -n 0 integration/tests/standby/test_failover.py $(ARGS)

keep-fixture: build
	@$(NEED) python postgresql
	TIEOUT_BIN="$(DEV_BIN)" $(PYTHON) -m tests.survival.keep_fixture
	TIEOUT_BIN="$(DEV_BIN)" $(PYTHON) -m tests.survival.keep_shared_fixture

lint:
	@$(NEED) $(RUST_TOOLS) rustfmt clippy python npm
	@$(MAKE) --no-print-directory lint-python lint-page lint-rust

bench:
	@$(NEED) $(RUST_TOOLS) python
	@$(MAKE) --no-print-directory build-release >&2
	@TIEOUT_BIN="$(RELEASE_BIN)" $(PYTHON) -m bench $(ARGS)

bench-flink:
	@$(NEED) $(RUST_TOOLS) $(JAVA_TOOLS)
	@$(MAKE) --no-print-directory build-release >&2
	TIEOUT_BIN="$(RELEASE_BIN)" integration/bench/flink $(ARGS)

bench-kafka:
	@$(NEED) $(RUST_TOOLS) $(JAVA_TOOLS) python
	@$(MAKE) --no-print-directory build-release >&2
	@TIEOUT_BIN="$(RELEASE_BIN)" $(PYTHON) -m bench.kafka $(ARGS)

bench-iceberg:
	@$(NEED) $(RUST_TOOLS) $(JAVA_TOOLS) python
	@$(MAKE) --no-print-directory build-release >&2
	@TIEOUT_BIN="$(RELEASE_BIN)" $(PYTHON) -m bench.iceberg $(ARGS)

bench-postgres:
	@$(NEED) $(RUST_TOOLS) python postgresql
	@$(MAKE) --no-print-directory build-release >&2
	@TIEOUT_BIN="$(RELEASE_BIN)" $(PYTHON) -m bench.postgres $(ARGS)

bench-workers:
	@$(NEED) $(RUST_TOOLS) python
	@$(MAKE) --no-print-directory build-release >&2
	@TIEOUT_BIN="$(RELEASE_BIN)" $(PYTHON) -m bench.workers $(ARGS)

soak:
	@$(NEED) $(RUST_TOOLS) $(JAVA_TOOLS) python postgresql
	@$(MAKE) --no-print-directory build-release build-job >&2
	@TIEOUT_BIN="$(RELEASE_BIN)" $(PYTHON) -m soak $(ARGS)

dist:
	@$(NEED) $(RUST_TOOLS) $(JAVA_TOOLS) python strip
	@$(MAKE) --no-print-directory build-release build-job >&2
	@rm -rf target/dist
	@TIEOUT_BIN="$(RELEASE_BIN)" $(PYTHON) -m distribution target/dist

test-kubernetes: export PATH := $(TIEOUT_CACHE)/kubernetes/bin:$(PATH)
test-kubernetes:
	@$(NEED) python kubernetes
	$(PYTHON) -m pytest -n 0 --noconftest integration/tests/kubernetes_dry_run.py

test-install:
	@$(NEED) $(RUST_TOOLS) git python
	integration/scripts/test-install

build:
	@$(NEED) $(RUST_TOOLS)
	$(CARGO) --copy debug/tieout "$(DEV_BIN)" build --locked --workspace --bin tieout

# The same program with one more connector, which the conformance suite also runs on.
build-toy:
	@$(NEED) $(RUST_TOOLS)
	$(CARGO) --copy debug/examples/tieout-toy "$(TOY_BIN)" build --locked --workspace --example tieout-toy

build-release:
	@$(NEED) $(RUST_TOOLS)
	CARGO_TARGET_DIR="$(TIEOUT_CACHE)/release" \
	  $(CARGO) --copy release/tieout "$(RELEASE_BIN)" build --locked --release --workspace --bin tieout

build-job:
	@$(NEED) $(JAVA_TOOLS)
	mvn -B -q -f flink-job/pom.xml -DskipTests package

lint-rust:
	@$(NEED) $(RUST_TOOLS) rustfmt clippy
	cargo fmt --all --check
	$(CARGO) clippy --locked --workspace --all-targets -- -D warnings

lint-python:
	@$(NEED) python
	$(PYTHON) -m ruff check --config $(PYPROJECT) integration
	$(PYTHON) -m ruff format --config $(PYPROJECT) --check integration
	$(PYTHON) -m mypy --config-file $(PYPROJECT) --strict --exclude '^integration/tests/' integration

lint-page:
	@$(NEED) npm
	crates/server/page/lint/run

test-rust:
	@$(NEED) $(RUST_TOOLS) postgresql
	$(CARGO) test --locked --workspace

test-java: build
	@$(NEED) $(JAVA_TOOLS) python postgresql-16 mysql
	TIEOUT_BIN="$(DEV_BIN)" flink-job/test

test-python: build build-toy build-job
	@$(NEED) git python chromium $(SERVERS)
	alertmanager=$$(integration/scripts/alertmanager-path); \
	  TIEOUT_ALERTMANAGER="$$alertmanager" TIEOUT_BIN="$(DEV_BIN)" TIEOUT_TOY_BIN="$(TOY_BIN)" \
	  $(PYTHON) -m pytest integration/tests $(ARGS)

# The releases are listed in integration/tests/release/releases.py.
test-releases: build
	@$(NEED) git python
	TIEOUT_BIN="$(DEV_BIN)" $(PYTHON) -m tests.release $(ARGS)
