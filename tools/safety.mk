# The checks of memory safety.

.PHONY: stress-fuzz stress-sanitized stress-growth

RUNS ?= 10000000
FUZZ_SEED ?= 1
FUZZ_LENGTH ?= 64
SEARCHES ?= 1000000

PARSERS = factory $(foreach type,vector halfvec sparsevec,$(type)-text $(type)-binary)
FUZZED = $(addprefix src/type/,dense_io floats sparse sparse_io text type validate) \
	$(addprefix src/kernel/,cpu decimal packed) src/faiss/factory test/safety/shim
FUZZED_OBJS = $(FUZZED:%=build/fuzz/%.o)
FUZZ_CC = clang-22 -std=gnu23 -g -O2 -fno-strict-aliasing -fsanitize=fuzzer,address,undefined \
	-fno-sanitize-recover=all -fno-sanitize-coverage=trace-cmp

stress-fuzz:
	@tools/setup fuzz
	@$(MAKE) $(BUILD_OPTIONS) -s $(addprefix fuzz/,$(PARSERS))

fuzz/factory: build/fuzz/factory
$(addprefix fuzz/,$(filter-out factory,$(PARSERS))): build/fuzz/types

# A failing input is kept in build/fuzz. The program repeats it, given its path and the same PARSER.
$(addprefix fuzz/,$(PARSERS)): fuzz/%:
	PARSER=$* ASAN_OPTIONS=detect_leaks=0:malloc_context_size=0:quarantine_size_mb=1 $^ \
		-runs=$(RUNS) -seed=$(FUZZ_SEED) -max_len=$(FUZZ_LENGTH) -dict=test/safety/fuzz.dict \
		-artifact_prefix=build/fuzz/$*- 2> build/fuzz/$*.log || { tail -n 60 build/fuzz/$*.log; false; }
	echo "$*: $$(tail -n 1 build/fuzz/$*.log)"

build/fuzz/%.o: %.c
	@mkdir -p $(@D)
	$(FUZZ_CC) $(CPPFLAGS) -Wno-ignored-attributes -c -o $@ $<

# These files also use functions that the shim lacks. A parser that called one would crash.
build/fuzz/factory build/fuzz/types: build/fuzz/%: build/fuzz/test/safety/fuzz_%.o $(FUZZED_OBJS)
	$(FUZZ_CC) -no-pie -Wl,--unresolved-symbols=ignore-all -o $@ $^ \
		-L$(pkglibdir) -L$(libdir) -lpgcommon -lpgport

stress-sanitized:
	+@ONLY='$(ONLY)' tools/test-sanitized

stress-growth:
	@tools/setup test
	@$(MAKE) $(BUILD_OPTIONS) -s all build/heap.so
	@SEARCHES=$(SEARCHES) $(VENV_BIN)/python -m pytest -n $(TEST_JOBS) -rP \
		-o pythonpath='. test' test/safety/growth.py

build/heap.so: test/safety/heap.c
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(CPPFLAGS) -shared -o $@ $<

-include $(wildcard build/fuzz/*/*/*.d)
