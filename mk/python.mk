# The Python package. `make python` leaves it in $(BUILD)/python, for PYTHONPATH and the interpreter $(PYTHON).

PACKAGE       := $(BUILD)/python/xmem
PACKAGE_FILES := $(patsubst %,$(BUILD)/%,$(wildcard $(addprefix python/xmem/,*.py *.pyi py.typed _bridge/*.h _bridge/*.cpp _bridge/*.py _bridge/offload/*.h _filling/*.py _offloading/*.py))) $(PACKAGE)/_core.so
CLIENTS_VENV  := $(BUILD)/clients-venv
NEWEST_VENV   := $(BUILD)/newest-venv

# Without the operations, it needs no BLAS and compiles few kernels.
EXTENSION_OBJECTS := $(call objects,$(wildcard python/extension/*.c))
EXTENSION_LINKED  := $(EXTENSION_OBJECTS) $(filter-out $(CORE_OBJECTS),$(LIB_OBJECTS))
EXTENSION_LIBS    := $(CUDA_RUNTIME) -ljansson -lm -pthread $(LDLIBS)

# Of the library's internal headers it takes DLPack's structs, and the guests. Python is asked only when they are needed.
PYTHON_HEADERS     = $(shell '$(PYTHON)' -c 'import sysconfig; print(sysconfig.get_path("include"))')
EXTENSION_INCLUDES = -Iinclude -iquote source -iquote source/io -iquote python/xmem/_bridge -isystem '$(PYTHON_HEADERS)'
CXX_WARNINGS      := $(filter-out %-prototypes -Wold-style-definition,$(WARNINGS))

$(EXTENSION_OBJECTS): private INCLUDES = $(EXTENSION_INCLUDES)
$(EXTENSION_OBJECTS): $(BUILD)/python.stamp

$(BUILD)/python.stamp: FORCE
	@PYTHON='$(PYTHON)' $(NEED) --check python
	@mkdir -p $(@D); stamp="$(EXTENSION_INCLUDES) $(EXTENSION_LINKED) $(EXTENSION_LIBS)"; \
	    echo "$$stamp" | cmp -s - $@ || echo "$$stamp" > $@

$(PACKAGE)/_core.so: $(EXTENSION_LINKED) python/extension/exports.map
	$(call step,LINK) $(LINK) -shared -Wl,--version-script=python/extension/exports.map,-z,nodelete \
	    $(EXTENSION_LINKED) $(EXTENSION_LIBS) -o $@

$(PACKAGE)/%: python/xmem/%
	@mkdir -p $(@D); cp $< $@

-include $(EXTENSION_OBJECTS:.o=.d)

.PHONY: python test-python test-clients test-newest bench-python bench-prefetch bench-save lint-bridge

python: $(PACKAGE_FILES)

# $(call with_package,modules,venv,arguments) runs the machine's Python if it has the modules, and else the venv's.
define with_package
@PYTHON='$(PYTHON)' $(NEED) compiler c++ jansson python
@python='$(PYTHON)'; \
if ! "$$python" -c 'import importlib.util as u, sys; sys.exit(not all(map(u.find_spec, sys.argv[1:])))' $1; then \
    $(MAKE) --no-print-directory --silent $2/installed >&2 || exit; \
    python=$2/bin/python; \
fi; \
$(MAKE) $(PARALLEL) --silent python PYTHON="$$python" >&2 && \
PYTHONPATH='$(abspath $(BUILD))/python'$${PYTHONPATH:+:$$PYTHONPATH} "$$python" $3
endef

PYTEST := -m pytest --quiet -p no:cacheprovider -rs

test-python:
	$(call with_package,numpy pytest,$(NUMPY_VENV),$(PYTEST) python/tests --ignore=python/tests/clients $(PYTEST_FLAGS))

test-clients test-newest bench-python bench-prefetch bench-save bench-allocator: export XMEM_CACHE := $(abspath $(BUILD))/bridge
test-clients: export XMEM_BIN := $(abspath $(BIN))
test-clients test-newest: export CXX := $(CXX) $(CXX_WARNINGS)
test-clients:
	@$(NEED) compiler openblas lapacke jansson
	@$(MAKE) $(PARALLEL) --silent gpt2-programs
	$(call with_package,accelerate huggingface_hub numpy peft pytest safetensors torch transformers,$(CLIENTS_VENV),$(PYTEST) python/tests/clients $(PYTEST_FLAGS))

# Between them, these compile each module of the bridge.
NEWEST_TESTS := $(wildcard $(addprefix python/tests/clients/,test_bridge.py test_torch.py test_torch_prefetch.py offload/test_core.py))

test-newest: $(NEWEST_VENV)/installed
	@$(MAKE) $(PARALLEL) --silent python PYTHON=$(NEWEST_VENV)/bin/python
	PYTHONPATH='$(abspath $(BUILD))/python' $(NEWEST_VENV)/bin/python $(PYTEST) --exitfirst $(NEWEST_TESTS) $(PYTEST_FLAGS)

bench-python:
	$(call with_package,torch,$(CLIENTS_VENV),bench/python/flush.py $(LISTS))

bench-prefetch:
	$(call with_package,torch,$(CLIENTS_VENV),bench/python/prefetch.py)

bench-save:
	$(call with_package,numpy torch,$(CLIENTS_VENV),bench/python/save.py --folder $(BUILD) $(SAVE_FLAGS))

# The bridge is compiled on the user's machine, so its linter needs PyTorch's headers. One check recurses in those without end.
BRIDGE_CHECKS = $(TIDY_IDLE),-performance-unnecessary-value-param
lint-bridge:
	$(call with_package,torch,$(CLIENTS_VENV),scripts/checks/bridge.py $(CLANG_TIDY) --quiet --checks='$(BRIDGE_CHECKS)' -- $(CXX_WARNINGS))

# uv unpacks PyTorch's gigabytes in a third of pip's time.
$(CLIENTS_VENV)/installed: mk/clients-requirements.txt
$(NEWEST_VENV)/installed: mk/newest-requirements.txt
$(CLIENTS_VENV)/installed $(NEWEST_VENV)/installed:
	@$(NEED) venv
	python3 -m venv $(@D)
	$(@D)/bin/pip install --quiet --disable-pip-version-check uv==0.14.0
	$(@D)/bin/uv pip install --quiet --no-cache --system-certs --python $(@D)/bin/python --requirements $<
	@touch $@
