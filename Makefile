PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
NATIVE := $(shell find firmware secube_wrapper -type f)
C_SOURCES := $(shell find firmware secube_wrapper tests -name '*.[ch]' -o -name '*.[ch]pp')

# Debian's names. .ci/packages installs those that are missing, or names them on other systems.
BUILD_PACKAGES := build-essential cmake pkg-config libssl-dev libseccomp-dev
TEST_PACKAGES := openssh-server openssh-client chromium dropbear-bin tinysshd libnss-wrapper fuse3
EXPERIMENT_PACKAGES := openssh-server openssh-client nginx-light docker.io busybox-static
EXPERIMENT_SIZE ?= full
LINT_PACKAGES := clang-format
FUZZ_PACKAGES := clang libclang-rt-dev
FUZZ_SECONDS ?= 20

.PHONY: native-test sanitize fuzz demo test experiments lint venv clean

demo: $(VENV)/.rvtee
	$(BIN)/rvtee demo

test: venv native-test
	@.ci/packages $(TEST_PACKAGES)
	$(BIN)/pytest -n 2 $(ARGS)

experiments: venv
	@.ci/packages $(EXPERIMENT_PACKAGES)
	EXPERIMENT_SIZE=$(EXPERIMENT_SIZE) $(BIN)/pytest -q -rs -s --timeout=3600 experiments $(ARGS)

lint: venv
	@.ci/packages $(LINT_PACKAGES)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	clang-format --dry-run --Werror $(C_SOURCES)

# Builds all native code in build/$@, with warnings as errors.
define build-native
@.ci/packages $(BUILD_PACKAGES)
cmake -S secube_wrapper -B build/$@ --log-level=WARNING -DCMAKE_BUILD_TYPE=RelWithDebInfo -DRVTEE_WERROR=ON $(1)
cmake --build build/$@ --parallel 2 -- --quiet
endef

native-test sanitize:
	$(call build-native,-DRVTEE_TESTS=ON -DRVTEE_SANITIZE=$(if $(filter sanitize,$@),ON,OFF))
	ctest --test-dir build/$@ --output-on-failure

fuzz: venv
	@.ci/packages $(FUZZ_PACKAGES)
	$(call build-native,-DRVTEE_FUZZ=ON -DRVTEE_SANITIZE=ON -DCMAKE_C_COMPILER=clang -DCMAKE_CXX_COMPILER=clang++)
	$(BIN)/python -W ignore -m tests.firmware.seeds build/$@/corpus
	cd build/$@ && for target in request opener; do \
		tests/fuzz_$$target -seed=1 -verbosity=0 -print_final_stats=1 -timeout=20 \
			-max_total_time=$(FUZZ_SECONDS) corpus/$$target || exit 1; done

.PHONY: comparison
comparison: venv
	@.ci/packages openssh-client
	$(BIN)/python -m tests.support.scripted.comparison docs/comparison.md

# As an installed wheel would have it, since start-up is measured and many tests start programs.
venv: $(VENV)/.rvtee $(VENV)/.tools
	@$(BIN)/python -m compileall -q rvtee pysecube monitors properties tests experiments

$(BIN)/pip:
	@$(PYTHON) -c 'import ensurepip' 2>/dev/null || .ci/packages python3-venv
	$(PYTHON) -m venv $(VENV)

INSTALL = $(BIN)/pip install --quiet --config-settings=build-dir=build/$(notdir $(VENV)) --editable

$(VENV)/.rvtee: pyproject.toml $(NATIVE) | $(BIN)/pip
	@.ci/packages $(BUILD_PACKAGES)
	$(INSTALL) .
	@touch $@

$(VENV)/.tools: pyproject.toml | $(VENV)/.rvtee
	$(INSTALL) '.[test,lint,experiments]'
	@touch $@

clean:
	rm -rf .venv* build
