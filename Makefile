PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
DEMO := build/demo
# Tests start hundreds of processes, each of which would otherwise compile the package again.
PYTEST := $(BIN)/python -m compileall -q aangel && $(BIN)/pytest -n 2 --dist loadfile
SYSTEM := $(patsubst %,tests/test_%.py,hosts hand_started urls data_urls dashboard_page real_data docs)

.PHONY: demo test system engines lint soak bench docs clean

demo: .venv/base $(DEMO)/flights-test.csv
	$(BIN)/aangel train gbdt $(DEMO)/flights-train.csv --label late --valid $(DEMO)/flights-test.csv \
		--n-estimators 300 --workers 2 --servers 2 --model $(DEMO)/flights.model
	$(BIN)/aangel evaluate $(DEMO)/flights.model $(DEMO)/flights-test.csv
	@echo "report   $(abspath $(DEMO))/flights.model.html"

$(DEMO)/flights-test.csv: | .venv/base
	$(BIN)/python examples/make_flights.py $(DEMO)

# Without this variable, scikit-learn skips one of its estimator checks.
test: export SCIPY_ARRAY_API := 1
test: .venv/test
	$(PYTEST) $(addprefix --ignore ,$(SYSTEM))

system: .venv/test
	$(PYTEST) $(SYSTEM)

engines: .venv/engines build/hadoop
	tests/engines/confined.sh $(BIN)/pytest tests/engines

soak: .venv/engines build/hadoop
	$(BIN)/pytest -m soak
	tests/engines/confined.sh $(BIN)/pytest -m soak tests/engines

lint: .venv/lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: .venv/bench
	$(BIN)/python -m benchmarks $(NAME)

docs: .venv/base
	$(BIN)/python docs/make_options.py > docs/options.md

clean:
	rm -rf .venv build

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/base: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	@touch $@

build/hadoop: tests/engines/hadoop.xml
	mvn --batch-mode --quiet --file $< dependency:copy-dependencies -DoutputDirectory=$(abspath $@)
	@touch $@

.venv/test .venv/engines .venv/lint .venv/bench: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable ".[$(@F)]"
	@touch $@ .venv/base
