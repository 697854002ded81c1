# Targets that set up their own machine and cluster.
#
# Each installs what is missing and then builds in a second make, because this one may have been
# read before PostgreSQL's makefiles were there.

.DEFAULT_GOAL := all
.PHONY: demo psql test test-clients bench bench-quick bench-recall bench-wide bench-scale lint format kernel-tests tidy

export PG_CONFIG
VENV_BIN = $(VDB_CACHE)/venv/bin
BUILD_OPTIONS = --no-print-directory $(if $(filter -j%,$(MAKEFLAGS)),,-j$(shell nproc)) \
	$(if $(CI),WERROR=1)

C_FILES = $(shell find src test bench -name '*.[ch]')
SHELL_FILES = .ci/run $(shell grep -rl '^.!/bin/bash' tools)
KERNEL_TESTS = $(patsubst test/%.c,build/%,$(wildcard test/kernel/*.c))
KERNEL_OBJS = $(filter src/kernel/%,$(OBJS))

TEST_JOBS ?= $(shell n=$$(nproc); echo $$((n < 7 ? n + 1 : 8)))
SETS ?= fashion text words photos generated

ifeq ($(wildcard $(PGXS)),)
all install:
	$(error PostgreSQL's development files are missing; `tools/setup build` installs them)
endif

demo psql:
	@tools/setup demo
	@$(MAKE) $(BUILD_OPTIONS) -s all build/bench/client
	@$(VENV_BIN)/python -m tools.demo $(if $(filter psql,$@),--psql)

test:
ifneq ($(PG),)
	+@tools/with-postgres $(PG) test
else
	@tools/setup test
	@$(MAKE) $(BUILD_OPTIONS) -s all kernel-tests
	@OPENBLAS_NUM_THREADS=1 $(VENV_BIN)/python -m pytest -n $(TEST_JOBS) $(if $(ONLY),-k '$(ONLY)')
endif

test-clients:
	@tools/setup clients
	@$(MAKE) $(BUILD_OPTIONS) -s all
	@$(VDB_CACHE)/venv-clients/bin/python -m pytest test/clients $(if $(ONLY),-k '$(ONLY)')

bench:
	@tools/setup bench $(filter text photos ceilings,$(SETS:-100k=) $(STAGES))
	@$(MAKE) $(BUILD_OPTIONS) -s all build/bench/client
	@$(VENV_BIN)/python -m bench $(SETS) $(if $(METRIC),--metric $(METRIC)) \
		$(if $(METHODS),--methods $(METHODS)) $(if $(STAGES),--stages $(STAGES))

bench-quick: SETS = text-100k fashion words-100k photos-100k
bench-quick:
	@tools/setup bench $(filter text photos,$(SETS:-100k=))
	@$(MAKE) $(BUILD_OPTIONS) -s all build/bench/client
	$(if $(BASELINE),@$(MAKE) $(BUILD_OPTIONS) -s -C $(BASELINE) all)
	@$(VENV_BIN)/python -m bench.quick $(SETS) $(if $(METRIC),--metric $(METRIC)) \
		$(if $(METHODS),--methods $(METHODS)) $(if $(BASELINE),--baseline $(BASELINE))

bench-recall:
	@tools/setup bench text photos
	@$(MAKE) $(BUILD_OPTIONS) -s all
	@$(VENV_BIN)/python -m bench.recall $(OPTIONS)

bench-wide:
	@tools/setup bench text
	@$(MAKE) $(BUILD_OPTIONS) -s all build/bench/client
	@$(VENV_BIN)/python -m bench.wide $(if $(PARTS),--parts $(PARTS))

bench-scale:
	@tools/setup bench
	@$(MAKE) $(BUILD_OPTIONS) -s all build/bench/client
	@$(VENV_BIN)/python -m bench.scale

lint:
	@tools/setup lint
	clang-format-22 --dry-run --Werror $(C_FILES)
	shellcheck $(SHELL_FILES)
	$(VENV_BIN)/ruff check
	$(VENV_BIN)/ruff format --check
	$(VENV_BIN)/mypy
	@$(MAKE) $(BUILD_OPTIONS) --keep-going --output-sync tidy

format:
	@tools/setup lint
	clang-format-22 -i $(C_FILES)
	$(VENV_BIN)/ruff check --quiet --select I --fix
	$(VENV_BIN)/ruff format

tidy: $(addprefix tidy/,$(filter %.c,$(C_FILES)))

# As system headers, PostgreSQL's and FAISS's are exempt, and so are the bodies of their macros.
tidy/%: % | $(FAISS_PREFIX)/lib/libfaiss_c.a
	@echo clang-tidy $<
	@clang-tidy-22 --quiet $< -- -std=gnu23 -fno-caret-diagnostics $(CPPFLAGS) \
		$(addprefix -isystem ,$(includedir_server) $(includedir) $(FAISS_PREFIX)/include)

kernel-tests: $(KERNEL_TESTS)

build/kernel/%: test/kernel/%.c $(KERNEL_OBJS)
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(CPPFLAGS) -o $@ $< $(KERNEL_OBJS) -lm

build/bench/client: bench/client.c
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) -I$(includedir) -o $@ $< -L$(libdir) -lpq

-include $(KERNEL_TESTS:=.d)
