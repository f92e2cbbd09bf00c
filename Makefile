PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lab bench reports

demo: .venv/installed
	$(BIN)/pvlib-sam3 run studies/demo.yaml

test: .venv/installed .venv/browser
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest -q

lab: .venv/installed
	$(BIN)/jupyter lab --LabApp.default_url=/lab/tree/notebooks/tutorial.ipynb

# For the rows against geoai: make bench ARGS="--model DIR --south-tyrol DIR"
bench: .venv/installed
	$(BIN)/python -m pip install --quiet --editable ".[bench]"
	$(BIN)/python -m benchmarks.run $(ARGS)

# The committed reports: make reports CALIFORNIA=DIR PV01=DIR SOUTH_TYROL=DIR
reports: .venv/installed
	$(BIN)/pvlib-sam3 run studies/demo.yaml --out reports/example
	$(BIN)/pvlib-sam3 run studies/california.yaml --set name=california --set show_imagery=false \
		--set show_predictions=true --set "folders.california=$(CALIFORNIA)" --set "folders.pv01=$(PV01)" \
		--set "folders.south_tyrol=$(SOUTH_TYROL)"

# Chromium for the report's tests: the system's, Playwright's own, or else Debian's.
.venv/browser: .venv/installed
	command -v chromium || timeout 120 $(BIN)/playwright install --only-shell chromium || \
		(apt-get update -qq && apt-get install -y -qq chromium)
	touch $@

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@
