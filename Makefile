PYTHON ?= python3
# No target reads this machine's /etc/rvtee/config.toml.
export _RVTEE_TEST_POLICY := $(CURDIR)/tests/support/no-policy.toml
VENV ?= .venv
BIN := $(VENV)/bin
NATIVE := $(shell find firmware secube_wrapper -type f)
C_SOURCES := $(shell find firmware secube_wrapper tests -name '*.[ch]' -o -name '*.[ch]pp')

# Debian's names. .ci/packages installs those that are missing, or names them on other systems.
BUILD_PACKAGES := build-essential cmake pkg-config libssl-dev libseccomp-dev libp11-kit-dev libtss2-dev
TEST_PACKAGES := git openssh-server openssh-client chromium dropbear-bin tinysshd libnss-wrapper fuse3 systemd
TEST_PACKAGES += openssl opensc libengine-pkcs11-openssl
EXPERIMENT_PACKAGES := openssh-server openssh-client nginx-light docker.io busybox-static
EXPERIMENT_PACKAGES += libengine-pkcs11-openssl
EXPERIMENT_SIZE ?= full
LINT_PACKAGES := clang-format
FUZZ_PACKAGES := clang libclang-rt-dev
FIRMWARE_PACKAGES := make gcc-arm-none-eabi libnewlib-arm-none-eabi dpkg-dev
FUZZ_SECONDS ?= 20

.PHONY: firmware firmware-test native-test sanitize fuzz demo test experiments memory-experiment lint venv clean

demo: $(VENV)/.rvtee
	$(BIN)/rvtee demo
	@command -v rvtee >/dev/null || echo "To have rvtee in this shell, first type: source $(BIN)/activate"

test: venv native-test
	@.ci/packages $(TEST_PACKAGES)
	$(BIN)/pytest -n 2 $(ARGS)

.PHONY: docs tutorial
# With ARGS=serve, it serves the site on loopback.
docs: $(VENV)/.docs
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs $(or $(ARGS),build) --config-file .mkdocs.yml

tutorial: venv
	@.ci/packages $(BUILD_PACKAGES) openssh-server openssh-client
	$(BIN)/pytest -q tests/tutorial $(ARGS)

.PHONY: slow-test
slow-test: venv
	@.ci/packages $(BUILD_PACKAGES) git openssh-server openssh-client
	$(BIN)/pytest -q -n 2 --dist worksteal -m slow tests $(ARGS)

.PHONY: threshold-test
threshold-test: venv
	@.ci/packages openssh-server openssh-client libnss-wrapper
	$(BIN)/pytest -q -n 2 tests/threshold/crashes $(ARGS)

.PHONY: tpm-test
tpm-test: venv
	@.ci/packages swtpm tpm2-tools opensc openssh-server openssh-client
	$(BIN)/pytest -q -n 2 tests/tpm $(ARGS)

.PHONY: simulate
simulate: venv
	$(BIN)/python -m tests.simulation $(ARGS)

.PHONY: proofs sabotage mutation
proofs: venv build/cbmc/cbmc
	$(BIN)/pytest -q -n 2 --dist worksteal tests/proofs $(ARGS)

build/cbmc/cbmc: tests/proofs/fetch-cbmc
	$< $(@D)

sabotage: venv
	@.ci/packages $(BUILD_PACKAGES) openssh-server openssh-client
	$(BIN)/pytest -q tests/sabotage $(ARGS)

mutation: venv
	for folder in properties monitors rvtee/session; do $(BIN)/python -m tests.mutation $$folder $(ARGS) || exit 1; done

.PHONY: beside-stock
beside-stock: venv
	@.ci/packages openssh-server openssh-client libnss-wrapper
	$(BIN)/pytest -q tests/beside_stock $(ARGS)

.PHONY: fleet-test
fleet-test: venv build/promtool/.ready
	@.ci/packages chromium
	PATH="$(CURDIR)/build/promtool/usr/bin:$$PATH" $(BIN)/pytest -q tests/fleet/tools $(ARGS)

# Unpacked, as installing it would start a server.
build/promtool/.ready:
	$(call unpack,prometheus,./usr/bin/promtool)

# Makes the target's folder hold the Debian packages $(1), or only their files $(2). It takes its turn at apt.
define unpack
rm -rf $(@D) && mkdir -p $(@D)
exec 9<.ci/packages && flock 9 && cd $(@D) && fetch="apt-get download -qq $(1)" && \
	{ $$fetch || { $$([ "$$(id -u)" = 0 ] || echo sudo) apt-get update -qq && $$fetch; }; }
cd $(@D) && for package in *.deb; do dpkg --fsys-tarfile $$package | tar --extract $(2) || exit 1; done
@touch $@
endef

.PHONY: sftp-servers sftp-experiment
SERVERS := build/sftp-servers
PROFTPD_LIBRARIES := libacl1 libcap2 libhiredis0.14 libidn2-0 libmemcached11 libmemcachedutil2 libncursesw6
PROFTPD_LIBRARIES += libpcre2-posix3 libsodium23

sftp-servers: venv $(SERVERS)/mina/.ready $(SERVERS)/go/server $(SERVERS)/proftpd/.ready
	@.ci/packages openssh-server openssh-client $(PROFTPD_LIBRARIES)
	$(BIN)/pytest -q tests/sftp/servers $(ARGS)

$(SERVERS)/mina/.ready: tests/sftp/servers/mina/pom.xml
	@command -v mvn >/dev/null && command -v javac >/dev/null || .ci/packages maven default-jdk-headless
	rm -rf $(@D) && mkdir -p $(@D) && cp $< $(@D)
	cd $(@D) && mvn --batch-mode --quiet dependency:copy-dependencies -DoutputDirectory=.
	@touch $@

$(SERVERS)/go/server: $(wildcard tests/sftp/servers/go/*)
	@command -v go >/dev/null || .ci/packages golang-go
	rm -rf $(@D) && mkdir -p $(@D) && cp $^ $(@D)
	cd $(@D) && CGO_ENABLED=0 go build -mod=mod -buildvcs=false

# Unpacked, as installing it would start a server on port 21.
$(SERVERS)/proftpd/.ready:
	$(call unpack,proftpd-core proftpd-mod-crypto)

# Renews the figures of docs/sftp.md.
sftp-experiment: venv $(VENV)/.experiments
	@.ci/packages openssh-server openssh-client
	$(BIN)/python -m experiments.sftp docs/sftp.md

experiments: venv $(VENV)/.experiments
	@.ci/packages $(EXPERIMENT_PACKAGES)
	EXPERIMENT_SIZE=$(EXPERIMENT_SIZE) $(BIN)/pytest -q -rs -s --timeout=3600 experiments $(ARGS)

# A part of the experiments, which also renews its section of docs/performance.md.
memory-experiment:
	@$(MAKE) --no-print-directory experiments EXPERIMENT_SIZE=full ARGS="-k test_paper_memory"
	$(BIN)/python -m experiments.report experiments/results/raw.json

lint: venv $(VENV)/.lint
	@.ci/packages $(LINT_PACKAGES)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	clang-format --dry-run --Werror $(C_SOURCES)
	@.ci/conda build/actionlint actionlint
	build/actionlint/bin/actionlint .github/workflows/*.yml

# Builds all native code in build/$@, with warnings as errors.
define build-native
@.ci/packages $(BUILD_PACKAGES)
cmake -S secube_wrapper -B build/$@ --log-level=WARNING -DCMAKE_BUILD_TYPE=RelWithDebInfo -DRVTEE_WERROR=ON $(1)
cmake --build build/$@ --parallel 2 -- --quiet
endef

native-test:
	$(call build-native,-DRVTEE_TESTS=ON)
	ctest --test-dir build/$@ --output-on-failure

# Python is not built for leak checks. Its C++ library is preloaded so that the sanitizer can follow exceptions.
# The sanitizer makes mlock do nothing, so the tests that count locked memory are left to `make test`.
sanitize: venv
	$(call build-native,-DRVTEE_TESTS=ON -DRVTEE_SANITIZE=ON)
	ctest --test-dir build/$@ --output-on-failure
	@.ci/packages $(TEST_PACKAGES)
	LD_PRELOAD="$$($(CC) -print-file-name=libasan.so) $$($(CC) -print-file-name=libstdc++.so)" \
		ASAN_OPTIONS=detect_leaks=0 $(BIN)/python -m pytest -q --capture=sys -p tests.support.sanitized \
		tests/pysecube tests/token/test_recorded.py tests/token/test_token.py tests/token/test_connections.py \
		tests/token/test_contexts.py tests/threshold/test_holder.py tests/threshold/test_shares.py \
		--deselect tests/pysecube/test_missing_parts.py \
		--deselect tests/pysecube/test_locked_memory.py::test_memory_for_an_exchange \
		--deselect tests/threshold/test_holder.py::test_a_holder_says_when_it_runs_out \
		--deselect tests/token/test_connections.py::test_the_bridge_keeps_no_copy \
		--deselect tests/token/test_connections.py::test_no_key_enters $(ARGS)

# The library and the image for the Cortex-M4, in build/firmware.
firmware:
	@.ci/packages $(FIRMWARE_PACKAGES)
	@$(MAKE) --silent -f firmware/ports/cortex-m4/Makefile

firmware-test: venv firmware
	@.ci/packages qemu-system-arm openssh-server openssh-client fuse3
	$(BIN)/pytest -m qemu tests/pysecube tests/firmware $(ARGS)

.PHONY: tee tee-test
# The trusted application for OP-TEE, in build/tee/ta.
tee: $(VENV)/.rvtee
	@.ci/packages make gcc-aarch64-linux-gnu libc6-dev-arm64-cross dpkg-dev
	@$(MAKE) --silent -f firmware/ports/optee/Makefile PYTHON3=$(abspath $(BIN)/python)

tee-test: venv tee
	@.ci/packages g++-aarch64-linux-gnu qemu-system-arm cpio xz-utils openssh-server openssh-client
	@$(MAKE) --silent -f tests/tee/guest/Makefile PIP=$(BIN)/pip
	$(BIN)/pytest -m tee --timeout=900 tests/pysecube tests/tee $(ARGS)

fuzz: venv
	@.ci/packages $(FUZZ_PACKAGES)
	$(call build-native,-DRVTEE_FUZZ=ON -DRVTEE_SANITIZE=ON -DCMAKE_C_COMPILER=clang -DCMAKE_CXX_COMPILER=clang++)
	$(BIN)/python -W ignore -m tests.firmware.seeds build/$@/corpus
	cd build/$@ && for target in request opener seals rules key_log identity attest threshold; do \
		tests/fuzz_$$target -seed=1 -verbosity=0 -print_final_stats=1 -timeout=20 \
			-max_total_time=$(FUZZ_SECONDS) corpus/$$target || exit 1; done

.PHONY: upstream dependents matrix matrix-wheel matrix-paramiko4
DEPENDENT_PACKAGES := openssh-server openssh-client nginx-light docker.io busybox-static
KERBEROS_PACKAGES := libkrb5-dev krb5-kdc krb5-admin-server krb5-user
# Debian's own Python and packages, and other Pythons with what each is given. `make matrix-3.10` runs one.
MATRIX := debian 3.10 3.12 3.13 3.14
DEBIANS_OWN := python3-venv python3-paramiko python3-click python3-rich python3-usb
WITH_3.10 := paramiko==3.0.0 cryptography==39.0.2
# The versions of Ubuntu 24.04, and of Debian 13.
WITH_3.12 := paramiko==2.12.0 cryptography==41.0.7
WITH_3.13 := paramiko==3.5.1 cryptography==43.0.0
WITH_3.14 := 'paramiko>=5'

# The suite runs on the installed Paramiko. Rewriting its asserts would bypass the editable install's finder.
upstream: .venv-upstream/.ready
	rm -rf build/$@ && mkdir -p build/$@
	.venv-$@/bin/pip download --quiet --no-deps --no-binary paramiko --dest build/$@ \
		"$$(.venv-$@/bin/pip freeze | grep '^paramiko==')"
	cd build/$@ && tar --extract --file paramiko-*.tar.gz --strip-components=1 && rm -r paramiko
	cd build/$@ && PYTHONPATH="$(CURDIR)/tests/upstream" "$(CURDIR)/.venv-$@/bin/pytest" -p under_rvtee \
		-rxfE --assert=plain --tb=native --show-capture=no --timeout=120 $(ARGS)

dependents: .venv-dependents/.ready matrix-wheel build/matrix/paramiko4/.ready
	@.ci/packages $(DEPENDENT_PACKAGES)
	.venv-dependents/bin/pytest -q -rsfE tests/dependents -m 'not paramiko4' $(ARGS)
	$(call test-wheel,paramiko4) $(CURDIR)/tests/dependents -m paramiko4 $(ARGS)

matrix: matrix-paramiko4
	@.ci/packages $(DEBIANS_OWN)
	$(MAKE) --jobs=2 --output-sync --old-file=matrix-wheel $(MATRIX:%=matrix-%)

matrix-paramiko4: matrix-wheel build/matrix/paramiko4/.ready
	@.ci/packages $(TEST_PACKAGES)
	$(call test-wheel,paramiko4) -n 2 $(addprefix $(CURDIR)/tests/,matrix weaving hostkeys hardening) \
		-k 'not test_load.py and not test_scripted_server_itself.py and not test_openssh_does' $(ARGS)

$(MATRIX:%=matrix-%): matrix-%: matrix-wheel build/matrix/%/.ready
	@.ci/packages openssh-server openssh-client
	$(call test-wheel,$*) $(addprefix $(CURDIR)/tests/matrix/,test_connection.py test_old_paramiko.py) $(ARGS)

matrix-wheel: | $(BIN)/pip
	@.ci/packages $(BUILD_PACKAGES)
	rm -f build/matrix/*.whl
	$(BIN)/pip wheel --quiet --no-deps --config-settings=build-dir=build/matrix/native --wheel-dir build/matrix .
	ln -sf ../../tests ../../docs build/matrix

# Runs pytest with the newest wheel in the venv $(1), from a folder where the sources cannot hide it.
define test-wheel
build/matrix/$(1)/bin/pip install --quiet --force-reinstall --no-deps --no-compile build/matrix/*.whl
cd build/matrix && $(1)/bin/pytest -q -o pythonpath=$(CURDIR)/build/matrix
endef

# Makes the target's folder a venv, by the Python $(1) with the options $(2), of rvtee[$(3)] and $(4).
# gssapi comes as source only, and optimising it takes minutes.
define matrix-venv
rm -rf $(@D) && $(1) -m venv $(2) $(@D)
CFLAGS='-O0 -g0' $(@D)/bin/pip install --quiet --no-compile "$$(ls build/matrix/*.whl)[$(3)]" $(4)
@touch $@
endef

build/matrix/paramiko4/.ready: pyproject.toml | matrix-wheel
	@.ci/packages $(KERBEROS_PACKAGES)
	$(call matrix-venv,$(PYTHON),,paramiko4)

build/matrix/debian/.ready: pyproject.toml | matrix-wheel
	@.ci/packages $(DEBIANS_OWN)
	$(call matrix-venv,/usr/bin/python3,--system-site-packages,runner)

build/matrix/%/.ready: pyproject.toml | matrix-wheel
	$(call matrix-venv,"$$(.ci/python $*)",,runner,$(WITH_$*))

# Makes the target's folder a venv of the Python $(1), with rvtee and the extras $(2).
define extra-venv
@.ci/packages $(BUILD_PACKAGES)
$(1) -m venv $(@D)
$(@D)/bin/pip install --quiet --no-compile --config-settings=build-dir=build/$(@D) --editable '.[$(2)]'
@touch $@
endef

.venv-upstream/.ready .venv-dependents/.ready: .venv-%/.ready: pyproject.toml $(NATIVE) | $(BIN)/pip
	$(call extra-venv,$(PYTHON),$*)

.PHONY: portable-wheel windows-test
WINDOWS := build/windows
WINDOWS_PYTHON := 3.12
# Later releases of these two need a call that Wine 8 lacks.
FOR_WINE := cryptography==42.0.5 bcrypt==4.1.2

# For Windows and macOS.
portable-wheel: | $(BIN)/pip
	PORTABLE_WHEEL=1 $(BIN)/pip wheel --quiet --no-deps --wheel-dir dist .

windows-test: venv portable-wheel $(WINDOWS)/python/.ready
	@.ci/packages wine wine64 openssh-server openssh-client
	$(BIN)/python -m tests.portable.stand_ins $(WINDOWS) dist/rvtee-*win_amd64*.whl $(ARGS)

# pip judges a requirement's markers by this system, so colorama is named.
$(WINDOWS)/python/.ready: pyproject.toml | portable-wheel
	rm -rf $(@D)
	.ci/conda $(@D) --platform win-64 python=$(WINDOWS_PYTHON)
	$(BIN)/pip install --quiet --no-compile --no-warn-conflicts --target $(@D)/Lib/site-packages \
		--platform win_amd64 --python-version $(WINDOWS_PYTHON) --only-binary :all: \
		"$$(ls dist/rvtee-*win_amd64*.whl)[runner]" $(FOR_WINE) colorama pip
	@touch $@

.PHONY: current-openssh
current-openssh: venv
	@.ci/packages openssh-server openssh-client
	clients=$$(.ci/openssh) && PATH="$$clients:$$PATH" $(BIN)/pytest -q \
		tests/hostkeys/test_against_openssh.py tests/hostkeys/test_ssh_config.py $(ARGS)

.PHONY: wheel wheel-x86_64 wheel-aarch64 wheel-venv wheel-test wheel-test-aarch64
WHEEL := build/wheel
# The sources stay off the path, so that the tests meet the wheel.
WHEEL_PYTEST := $(WHEEL)/venv/bin/pytest -q -o pythonpath=$(WHEEL)/path

wheel: wheel-x86_64 wheel-aarch64 portable-wheel

wheel-x86_64 wheel-aarch64: wheel-%: $(WHEEL)/tools/.ready
	@.ci/packages $(BUILD_PACKAGES)
	.ci/wheel $*

$(WHEEL)/tools/.ready: | $(BIN)/pip
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --no-compile scikit-build-core 'auditwheel>=6.8' patchelf wheel
	@touch $@

wheel-venv: wheel-x86_64
	@.ci/packages openssh-client openssh-server
	@.ci/openssh >/dev/null
	test -x $(WHEEL)/venv/bin/pip || $(PYTHON) -m venv $(WHEEL)/venv
	$(WHEEL)/venv/bin/pip install --quiet --force-reinstall --no-deps dist/rvtee-*manylinux*x86_64.whl
	$(WHEEL)/venv/bin/pip install --quiet --no-compile "$$(ls dist/rvtee-*manylinux*x86_64.whl)[runner]" \
		asyncssh hypothesis pyinstaller
	mkdir -p $(WHEEL)/path && ln -sfn ../../../tests $(WHEEL)/path/tests

wheel-test: wheel-venv
	@.ci/packages bubblewrap
	tests/wheel/make-root x86_64 $(WHEEL)/venv/bin/pip
	$(WHEEL_PYTEST) tests/wheel tests/pysecube/test_mlkem.py -k 'not aarch64' $(ARGS)

wheel-test-aarch64: wheel-aarch64 wheel-venv
	@.ci/packages qemu-system-arm cpio
	tests/wheel/make-root aarch64 $(WHEEL)/venv/bin/pip
	test -d $(WHEEL)/aarch64/debian/boot || \
		.ci/unpack-arm64 $(WHEEL)/aarch64/debian busybox-static +linux-image-cloud-arm64
	$(WHEEL_PYTEST) tests/wheel -k aarch64 $(ARGS)

.PHONY: recipes
recipes: venv build/provider/run
	@.ci/packages git nginx-light openssl libengine-pkcs11-openssl openssh-server openssh-client
	@.ci/openssh >/dev/null
	$(BIN)/pytest -q tests/recipes $(ARGS)

# Debian 12 has no pkcs11-provider.
build/provider/run: .ci/unpack-trixie
	@.ci/packages debian-archive-keyring
	.ci/unpack-trixie $(@D) pkcs11-provider openssl nginx libssl3t64 libcrypt1 libpcre2-8-0 libzstd1 zlib1g

.PHONY: comparison
comparison: venv
	@.ci/packages openssh-client
	$(BIN)/python -m tests.support.scripted.comparison docs/comparison.md

.PHONY: login-comparison
login-comparison: venv
	@.ci/packages openssh-server openssh-client openssl
	$(BIN)/python -m tests.logins.comparison docs/logins.md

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
	$(INSTALL) '.[test]'
	@touch $@

$(VENV)/.lint $(VENV)/.experiments $(VENV)/.docs: $(VENV)/.%: pyproject.toml | $(VENV)/.rvtee
	$(INSTALL) '.[$*]'
	@touch $@

clean:
	rm -rf .venv* build
