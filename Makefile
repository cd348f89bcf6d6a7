PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
NATIVE := $(shell find firmware secube_wrapper -type f)
C_SOURCES := $(shell find firmware secube_wrapper tests -name '*.[ch]' -o -name '*.[ch]pp')

# Debian's names. .ci/packages installs those that are missing, or names them on other systems.
BUILD_PACKAGES := build-essential cmake pkg-config libssl-dev libseccomp-dev
TEST_PACKAGES := openssh-server openssh-client chromium
LINT_PACKAGES := clang-format

.PHONY: demo test lint venv clean

demo: $(VENV)/.rvtee
	$(BIN)/rvtee demo

test: venv
	@.ci/packages $(TEST_PACKAGES)
	$(BIN)/pytest -n 2 $(ARGS)

lint: venv
	@.ci/packages $(LINT_PACKAGES)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	clang-format --dry-run --Werror $(C_SOURCES)

venv: $(VENV)/.rvtee $(VENV)/.tools

$(BIN)/pip:
	@$(PYTHON) -c 'import ensurepip' 2>/dev/null || .ci/packages python3-venv
	$(PYTHON) -m venv $(VENV)

INSTALL = $(BIN)/pip install --quiet --config-settings=build-dir=build/$(notdir $(VENV)) --editable

$(VENV)/.rvtee: pyproject.toml $(NATIVE) | $(BIN)/pip
	@.ci/packages $(BUILD_PACKAGES)
	$(INSTALL) .
	@touch $@

$(VENV)/.tools: pyproject.toml | $(VENV)/.rvtee
	$(INSTALL) '.[test,lint]'
	@touch $@

clean:
	rm -rf .venv* build
