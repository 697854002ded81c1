# Packages, and the checks that they and the kernels run elsewhere.

.PHONY: dist deb test-packages test-arm arm-kernel-tests

# Holds what is committed, and nothing else.
dist:
	@mkdir -p build
	git archive --prefix=vdb-$(VDB_VERSION)/ --output=build/vdb-$(VDB_VERSION).tar.gz HEAD

deb:
	@tools/setup build
	@$(MAKE) $(BUILD_OPTIONS) -s all
	+@tools/build-deb $(VDB_VERSION) build $(FAISS_PREFIX)

test-packages: dist deb
	@tools/setup test packages
	@$(VENV_BIN)/python -m pytest test/packages.py $(if $(ONLY),-k '$(ONLY)')

# Debian's cross GCC predates C23, and lends only its linker and libraries.
ARM_CC = clang-22 --target=aarch64-linux-gnu
ARM_CFLAGS = -std=gnu23 -O2 -Wall -Wextra -Werror -Wmissing-prototypes -Wno-unused-parameter \
	-fno-strict-aliasing -fwrapv -fno-math-errno -iquote src -MMD -MP
ARM_OBJS = $(KERNEL_OBJS:%=build/arm/%)
ARM_TESTS = $(KERNEL_TESTS:build/%=build/arm/%)

test-arm:
	@tools/setup arm
	@$(MAKE) $(BUILD_OPTIONS) -s arm-kernel-tests

arm-kernel-tests: $(ARM_TESTS)
	for test in $^; do echo "# $$test" && qemu-aarch64 $$test || exit; done

$(ARM_OBJS): build/arm/%.o: %.c
	@mkdir -p $(@D)
	$(ARM_CC) $(ARM_CFLAGS) -c -o $@ $<

$(ARM_TESTS): build/arm/%: test/%.c $(ARM_OBJS)
	@mkdir -p $(@D)
	$(ARM_CC) $(ARM_CFLAGS) -static -o $@ $< $(ARM_OBJS) -lm

-include $(ARM_OBJS:.o=.d) $(ARM_TESTS:=.d)
