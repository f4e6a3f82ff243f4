# The checks against NumPy, SciPy and safetensors. They use the machine's Python if it has those, and else a venv.

NUMPY_VENV := $(BUILD)/numpy-venv

.PHONY: test-numpy

test-numpy: $(BUILD)/libxmem.so
	@python=python3; \
	if ! python3 -c 'import numpy, pytest, safetensors, scipy' 2>/dev/null; then \
	    $(MAKE) --no-print-directory --silent $(NUMPY_VENV)/installed || exit; \
	    python=$(NUMPY_VENV)/bin/python; \
	fi; \
	XMEM_LIBRARY=$(abspath $<) $$python -m pytest --quiet -p no:cacheprovider source/test/numpy $(PYTEST_FLAGS)

$(NUMPY_VENV)/installed: mk/numpy-requirements.txt
	@$(NEED) venv
	python3 -m venv $(NUMPY_VENV)
	$(NUMPY_VENV)/bin/pip install --quiet --disable-pip-version-check --no-compile --requirement $<
	@touch $@
