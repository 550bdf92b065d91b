PYTHON ?= python3
BIN := .venv/bin

.PHONY: setup demo test test-all lint

# Does all the downloading, so that the other targets need no network.
setup: .venv/ready

.venv/ready: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --editable '.[dev]'
	@# On all cores, unlike pip. Some packages ship files for other Pythons, which do not compile.
	$(BIN)/python -m compileall -qq -j 0 .venv/lib || true
	$(BIN)/python -c "from raykb import encoders; \
		[encoders.prepare(e) for e in (encoders.DEFAULT, 'clip-vit-b32', 'timm:resnet18.a1_in1k')]"
	touch $@

demo: setup
	HF_HUB_OFFLINE=1 $(BIN)/raykb demo

test: setup
	$(BIN)/pytest -m "not slow"

test-all: setup
	$(BIN)/pytest

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
