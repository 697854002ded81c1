# The slow tests of copies, scarcity and damage, which `make test` leaves out.

.PHONY: stress-faults show-pg-config

stress-faults:
ifneq ($(PG),)
	+@tools/with-postgres $(PG) $@
else
	@tools/setup test
	@$(MAKE) $(BUILD_OPTIONS) -s all
	@OPENBLAS_NUM_THREADS=1 $(VENV_BIN)/python -m pytest test/faults -n $(TEST_JOBS) \
		$(if $(ONLY),-k '$(ONLY)')
endif

show-pg-config:
	@echo $(PG_CONFIG)
