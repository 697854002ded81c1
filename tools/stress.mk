# The campaign of test/stress. SEED, MINUTES and CRASHES set its choices and its length. WAL_CHECK=1
# has the standby and crash recovery compare each page that they replay.

.PHONY: stress stress-workload stress-crashes stress-mutants stress-build

STRESS = PYTHONPATH=test OPENBLAS_NUM_THREADS=1 $(VENV_BIN)/python -m stress \
	$(if $(SEED),--seed $(SEED)) $(if $(MINUTES),--minutes $(MINUTES)) \
	$(if $(CRASHES),--crashes $(CRASHES)) $(if $(WAL_CHECK),--wal-check)

stress: stress-workload stress-crashes

stress-workload stress-crashes stress-mutants: stress-%: stress-build
	@$(STRESS) $*

stress-build:
	@tools/setup test
	@$(MAKE) $(BUILD_OPTIONS) -s all
