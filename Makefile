# A thin front to Meson.
#
#   make                     build/bin/softhca and build/lib/libsofthca.so
#   make demo                build, then show two processes talking
#   make test [SUITES=...]   build, then run the test suites
#   make test-current        run conda-forge's UCX, libfabric and MPIs; needs micromamba
#   make bench, interop      measure speed; run against Linux's own drivers in a virtual machine
#   make fuzz [FUZZERS=...]  run each fuzzer for FUZZ_SECONDS (600), and show what it covered
#   make install             to PREFIX (/usr/local), under DESTDIR; `make uninstall` undoes it
#   make deb, tarball        packages, in build/; the tarball needs micromamba
#   make clang, aarch64      build with clang, or for aarch64, and run the unit tests
#   make programs            every test, benchmark and example; `make build/tests/unit/NAME` for one
#   make lint [FILES=...]    check formatting, C, Python and shell; `make format` reformats
#
# All but the first, install and the last two install missing Debian packages first.
#
#   LTO=0                    no link-time optimization, for quick turns
#   WERROR=1                 warnings are errors, as in CI
#   SANITIZE=address|thread  with ASan and UBSan, or TSan, in build-address or build-thread

SANITIZE ?=
LTO ?= $(if $(SANITIZE),0,1)
BUILD ?= build$(if $(SANITIZE),-$(SANITIZE))
JOBS ?= $(shell nproc)
PREFIX ?= /usr/local
FUZZ_SECONDS ?= 600

sanitizers_ = none
sanitizers_address = address,undefined
sanitizers_thread = thread
OPTIONS = --prefix=/ --bindir=bin --libdir=lib --datadir=share --includedir=include \
          --mandir=share/man -Dlto=$(if $(filter 0,$(LTO)),false,true) \
          -Dwerror=$(if $(filter 1,$(WERROR)),true,false) \
          -Db_sanitize=$(or $(sanitizers_$(SANITIZE)),$(error SANITIZE is address or thread)) \
          $(if $(SANITIZE),-Doptimization=1) $(MESON_OPTIONS)
NINJA = ninja -C $(BUILD) -j$(JOBS) $(if $(shell test -t 2 && echo terminal),,--quiet)

MAKEFLAGS += --no-print-directory --no-builtin-rules
.NOTPARALLEL:
.PHONY: all configure programs demo test test-current bench interop install uninstall deb \
        tarball clang aarch64 fuzzers fuzz lint format clean

all: configure
	@$(NINJA) product

configure:
	@scripts/configure $(BUILD) $(OPTIONS)

programs: configure
	@$(NINJA)

$(BUILD)/%: configure
	@$(NINJA) product $*

needs-%:
	@scripts/install-packages $(sort build $*)

demo: needs-build all
	@$(BUILD)/bin/softhca demo

# The sanitizers of GCC 12 cannot start under the wider address randomization of recent kernels.
FIXED_ADDRESSES = $(if $(SANITIZE),$(shell setarch -R true 2>/dev/null && echo setarch -R))
IN_BUILD = BUILD='$(abspath $(BUILD))' SANITIZE=$(SANITIZE)

# Every suite but clients needs only the programs of its own folder, and of tests/tools.
SOME_PROGRAMS = product $$(ninja -C $(BUILD) -t targets all | sed -n 's/: c_LINKER$$//p' | \
                           grep $(foreach folder,$(SUITES) tools,-e ^tests/$(folder)/))

test: needs-test configure
	@$(NINJA) $(if $(SUITES),$(if $(filter clients,$(SUITES)),,$(SOME_PROGRAMS)))
	@$(IN_BUILD) $(FIXED_ADDRESSES) tests/run $(SUITES)

test-current: needs-test all
	@$(IN_BUILD) tests/run current

bench: needs-bench programs
	@$(IN_BUILD) bench/run

interop: needs-test needs-interop programs
	@$(IN_BUILD) tests/interop/run

fuzzers: override BUILD = build-fuzz
fuzzers: needs-fuzz
	@CC=clang $(MAKE) BUILD=$(BUILD) SANITIZE=address MESON_OPTIONS=-Dfuzz=true configure
	@$(NINJA) $(or $(addprefix tests/fuzz/,$(FUZZERS)),fuzzers)

fuzz: needs-fuzz
	@tests/fuzz/run --seconds $(FUZZ_SECONDS) $(FUZZERS)

# No path is compiled in, so the prefix is only a place to copy to.
INSTALL_TO = meson install -C $(BUILD) --no-rebuild --quiet --destdir

install: all
	@$(INSTALL_TO) '$(if $(filter /%,$(firstword $(DESTDIR)$(PREFIX))),,$(CURDIR)/)$(DESTDIR)$(PREFIX)'

uninstall: configure
	@meson introspect $(BUILD) --installed | grep -o ': "[^"]*"' | cut -d'"' -f2 | \
	    while read -r file; do rm -f '$(DESTDIR)$(PREFIX)'"$$file"; done

deb: needs-package
	@dpkg-buildpackage --build=binary --no-sign --buildinfo-file=build-debian/softhca.buildinfo \
	    --buildinfo-option=-ubuild-debian --changes-file=build-debian/softhca.changes \
	    --changes-option=-ubuild-debian
	@mkdir -p $(BUILD) && cp -v build-debian/softhca_*.deb $(BUILD)/

RELEASE = softhca-$(shell sed -n "s/^ *version: '\(.*\)',/\1/p" meson.build)-$(shell uname -m)

tarball: needs-build
	@scripts/make-tarball build-tarball $(RELEASE)
	@mkdir -p $(BUILD) && cp -v build-tarball/$(RELEASE).tar.gz $(BUILD)/

clang: needs-clang
	@CC=clang $(MAKE) BUILD=build-clang test SUITES='unit preload'

ARM_ROOT = $(CURDIR)/build-aarch64/cross

aarch64: needs-cross
	@test -f $(ARM_ROOT)/aarch64.ini || scripts/cross-setup $(ARM_ROOT)
	@$(MAKE) BUILD=build-aarch64 MESON_OPTIONS=--cross-file=$(ARM_ROOT)/aarch64.ini programs
	@BUILD=build-aarch64 LAUNCHER="qemu-aarch64 -L /usr/aarch64-linux-gnu \
	    -E LD_LIBRARY_PATH=$(ARM_ROOT)/root/usr/lib/aarch64-linux-gnu" tests/run unit

lint: configure
	@scripts/lint $(BUILD) $(FILES)

format:
	@find $(or $(FILES),src include tests bench examples) -name '*.[ch]' \
	    -exec clang-format -i {} +

clean:
	rm -rf build build-*/
