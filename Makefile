# Shortcuts for Debian 12. Elsewhere, install the same libraries and use CMake directly: see docs/building.md.

JOBS ?= $(shell nproc)
PREFIX ?= /usr/local
PEERS ?= $(HOME)/.cache/weft-peers
ARM_CACHE ?= $(HOME)/.cache/weft-arm
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
# Most tests wait more than they compute.
CTEST := ctest --output-on-failure --no-tests=error -j $(shell echo $$((2 * $(JOBS))))

BUILD_PACKAGES := g++ cmake ninja-build pkg-config libssl-dev libfmt-dev libboost1.81-dev libcli11-dev \
  nlohmann-json3-dev libfabric-dev libibverbs-dev librdmacm-dev libucx-dev python3-dev cython3
TEST_PACKAGES := libgtest-dev git file dpkg-dev iproute2 nftables python3 libfabric-bin openmpi-bin libopenmpi-dev \
  mpich libmpich-dev hpcc lammps spin ucx-utils python3-numpy python3-pytest python3-pytest-timeout python3-distributed
SERVER_PACKAGES := libpython3.11-testsuite memcached libmemcached-tools openssh-server openssh-client socat \
  nginx-light wrk postgresql-15 redis-server iperf3
LAB_PACKAGES := qemu-system-x86 busybox-static cpio kmod xz-utils ibverbs-providers redis-server iperf3
ARM_PACKAGES := g++-aarch64-linux-gnu qemu-user
ARM_LIBRARIES := libc6-dev libstdc++6 $(filter lib% nlohmann%,$(BUILD_PACKAGES)) libgtest-dev
CLANG_PACKAGES := clang-19 libclang-rt-19-dev llvm-19
# What the Python benchmark compares with. mypy reads their types.
PYTHON_CONTENDERS := python3-zmq python3-mpi4py
LINT_PACKAGES := clang-19 clang-format-19 clang-tidy-22 shellcheck mypy flake8 valgrind $(PYTHON_CONTENDERS)

# Installs those of the packages $(1) that are missing. RUNLEVEL keeps servers from being started.
need = @missing=$$(for package in $(1); do \
    dpkg-query -W -f '$${Status}' $$package 2>/dev/null | grep -q 'ok installed' || echo $$package; done); \
  if [ -n "$$missing" ]; then \
    $(SUDO) apt-get update -qq && \
    $(SUDO) env DEBIAN_FRONTEND=noninteractive RUNLEVEL=1 apt-get install -y -qq --no-install-recommends $$missing; \
  fi

.PHONY: all build-deps deps install demo test test-heavy test-mpi test-mpi5 test-sockets test-asan test-tsan test-rdma \
  test-instructions test-compat test-adapters test-python test-gpu test-cuda-header test-arm fuzz soak lint format bench clean

# The library, the provider and the command, in build/product.
all: build-deps
	cmake -S . -B build/product -G Ninja -DBUILD_TESTING=OFF
	cmake --build build/product -j $(JOBS)

build-deps:
	$(call need,$(BUILD_PACKAGES))

deps:
	$(call need,$(BUILD_PACKAGES) $(TEST_PACKAGES))

install: all
	$(if $(shell mkdir -p $(PREFIX) 2>/dev/null && test -w $(PREFIX) && echo writable),,$(SUDO)) \
	  cmake --install build/product --prefix $(PREFIX)
	$(if $(filter /usr/local,$(PREFIX)),$(SUDO) /sbin/ldconfig)

demo: all
	tools/demo build/product/bin

test: deps
	cmake --preset release
	cmake --build build/release -j $(JOBS)
	$(CTEST) --test-dir build/release -LE '^(mpi|servers|adapters|huge|embedding)$$'

# Transfers of gigabytes, and a project that builds Weft as a part of itself.
test-heavy: deps
	cmake --preset release
	cmake --build build/release -j $(JOBS)
	$(CTEST) --test-dir build/release -L '^(huge|embedding)$$'

# Programs of Debian's Open MPI and MPICH, through both doors.
test-mpi: deps
	cmake --preset release
	cmake --build build/release -j $(JOBS) --target mpi_programs
	$(CTEST) --test-dir build/release/tests/mpi

# The same with conda-forge's Open MPI 5, UCC and MPICH 5, which micromamba installs. From then on, the tests of
# build/release include them.
test-mpi5: deps $(PEERS)/ompi $(PEERS)/mpich
	cmake --preset release -DWEFT_MPI_PREFIXES='$(PEERS)/ompi;$(PEERS)/mpich'
	cmake --build build/release -j $(JOBS) --target mpi_programs
	$(CTEST) --test-dir build/release/tests/mpi -E '^mpi\.system'

$(PEERS)/ompi $(PEERS)/mpich &:
	PEERS=$(PEERS) python3 -B -c 'from bench.contenders import prepare; prepare()'

# Python's own socket tests, and servers of Debian's, under `weft run --sockets`. It needs root.
test-sockets: deps
	$(call need,$(SERVER_PACKAGES))
	cmake --preset release
	cmake --build build/release -j $(JOBS) --target weft_command
	$(SUDO) $(CTEST) --test-dir build/release/tests/sockets -L '^servers$$'

# Unless FULL=1, these leave out what adds little to what the sanitizer sees. For both, that is some variants of links,
# and long loops over code that shorter tests reach. For ThreadSanitizer, it is also what has one busy thread.
# ctest silently ignores an expression that has more than nine groups.
LEFT_OUT := /(tcp_ipv6|tcp_two_hosts|tcp_rails|ugni)$$ ^ProviderSiblings.*/(tcp|shm_sockaddr)$$ \
  AmongManyQuietPeers/(tcp|udp)$$ /[a-z]+_(device_host|host_device|managed_managed)$$ /(udp|tcp_rails)_device_device$$
LEFT_OUT_OF_asan := $(LEFT_OUT) ^(Host)?(Active|Atomics|Matching|Memory|Tagged)\..*/udp_two_hosts$$ SixtyFourSenders \
  /self_device_device$$
LEFT_OUT_OF_tsan := $(LEFT_OUT) /(tcp_[^s].*|udp_.*)$$ ^Reliability ^Sealing ^SessionsTest \
  ^(Flood|Closing.ExitRight).*/(tcp|udp)$$ ^programs.perf$$ ^ucp.random$$ ^c.tcp$$ ^c.udp$$
any_of = $(subst $() ,|,$(strip $(1)))
test-asan test-tsan: test-%: deps
	$(call need,$(CLANG_PACKAGES))
	cmake --preset $*
	cmake --build build/$* -j $(JOBS)
	$(CTEST) --test-dir build/$* -LE huge $(if $(FULL),,-E '$(call any_of,$(LEFT_OUT_OF_$*))')

# On Soft-RoCE, in an emulated machine. FULL=1 takes several times as long.
test-rdma: deps
	$(call need,$(LAB_PACKAGES))
	cmake --preset release
	cmake --build build/release -j $(JOBS) --target all rdma_lab_test
	LAB_TIMEOUT=3600 tools/rdma-lab tests/rdma/in-lab build/release $(if $(FULL),full)

# The instructions in each step of a small message, against the budgets in bench/instructions.
test-instructions: deps
	$(call need,valgrind)
	cmake --preset release
	cmake --build build/release -j $(JOBS) --target bench_instructions bench_instructions_c
	bench/instructions build/release

# This tree against each release in tests/compat/releases.
test-compat: deps
	cmake --preset release
	cmake --build build/release -j $(JOBS) --target weft weft-fi compat_connections adapter_model
	JOBS=$(JOBS) tests/compat/run build/release

# On the model of an RDMA adapter in tests/adapter.
test-adapters: deps
	cmake --preset release
	cmake --build build/release -j $(JOBS) --target adapter_programs
	$(CTEST) --test-dir build/release/tests/adapter

# The Python package as pip installs it: on conda-forge's newest Python, and on the newest that has Dask and mypy. It
# needs micromamba.
test-python: deps $(PEERS)/python $(PEERS)/python-dask
	tests/python/with-pip $(PEERS)/python $(PEERS)/python-dask $(if $(FULL),full)

PACKAGES_OF_python := 'python>=3.15'
PACKAGES_OF_python-dask := distributed mypy
$(PEERS)/python $(PEERS)/python-dask: $(PEERS)/%:
	micromamba create -yq -p $@ -c conda-forge $(PACKAGES_OF_$*) pip setuptools cython numpy pytest pytest-timeout

# Device memory on this machine's GPU, and its benchmark. It builds nothing, and needs only the driver and what
# `make test` has built, here or on another machine.
test-gpu:
	tests/device/on-gpu $(or $(BUILD),build/release)

# Weft's declarations of the CUDA driver's calls, against NVIDIA's header from conda-forge. It needs micromamba.
test-cuda-header: deps $(PEERS)/cuda
	cmake --preset release -DWEFT_CUDA_INCLUDE=$(PEERS)/cuda/targets/x86_64-linux/include
	cmake --build build/release --target cuda_header_check

$(PEERS)/cuda:
	micromamba create -yq -p $@ -c conda-forge 'cuda-cudart-dev_linux-64>=13'

# Built for aarch64, and run under qemu-user.
test-arm: export TEST_SLOWDOWN ?= 4
test-arm: deps
	$(call need,$(ARM_PACKAGES))
	tools/arm-sysroot $(ARM_CACHE) $(ARM_LIBRARIES)
	cmake --preset arm -DCMAKE_SYSROOT=$(abspath $(ARM_CACHE))/root
	cmake --build build/arm -j $(JOBS) --target weft weft_rdma_capabilities weft-alias-fi weft-ucp-shell weft-sockets \
	  weft_command conformance_test mapped_order_test
	$(CTEST) --test-dir build/arm/tests/arm

# Each parser for DURATION seconds, under libFuzzer with AddressSanitizer and UndefinedBehaviorSanitizer.
fuzz: deps
	$(call need,$(CLANG_PACKAGES))
	cmake --preset fuzz
	cmake --build build/fuzz -j $(JOBS) --target fuzz
	tests/fuzz/run build/fuzz $(or $(DURATION),300)

# Random operations under kills, stops and partitions, for DURATION seconds, and then with failover while paths are
# cut and reset 1,000 times. It needs root.
soak: deps
	cmake --preset release
	cmake --build build/release -j $(JOBS) --target soak_test
	$(SUDO) env SOAK_SECONDS=$(or $(DURATION),1800) SOAK_SEED=$(SEED) SOAK_PAUSE=500 build/release/bin/soak_test

lint: deps
	$(call need,$(LINT_PACKAGES))
	cmake --preset release
	tools/lint build/release

format:
	git ls-files '*.cpp' '*.hpp' '*.c' '*.h' | xargs clang-format-19 -i

# Writes build/bench/table.txt and build/bench/sizes.svg. It needs root and micromamba, and an idle machine. A missed
# target is marked in the table, and does not stop the rest.
bench: deps
	$(call need,gnuplot-nox openssl $(PYTHON_CONTENDERS))
	cmake --preset release
	cmake --build build/release -j $(JOBS) --target all bench_cuts
	mkdir -p build/bench
	{ lscpu | grep -E '^(Model name|CPU family|Model):'; \
	  bench/compare --weft build/release; bench/sweep --weft build/release build/bench/sizes.svg; \
	  bench/encrypted --weft build/release; for name in patterns matching idle_peers; do build/release/bin/bench_$$name; done; \
	  bench/python build/release; bench/dask-shuffle build/release; \
	  bench/applications build/release; bench/udp-loss build/release/bin/weft; \
	  bench/rails build/release/bin/weft; build/release/bin/bench_cuts --gtest_brief=1; } 2>&1 | tee build/bench/table.txt

clean:
	rm -rf build
