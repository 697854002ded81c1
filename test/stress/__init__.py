"""The campaign of `make stress`: a model-checked workload, crash cycles and planted faults."""
