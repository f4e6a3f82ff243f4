# Formatting and static analysis. Another version of a tool gives other answers, so each is pinned.

CLANG        := clang-14
CLANG_FORMAT := clang-format-14
CLANG_TIDY   := clang-tidy-14
LINT_VENV    := $(BUILD)/lint-venv

CODE_FOLDERS  := include source samples bench scripts python
FORMATTED     := $(foreach pattern,*.[ch] *.cpp *.cu *.cuh *.inc,$(call files,$(CODE_FOLDERS),$(pattern)))
PYTHON_FILES  := $(call files,$(CODE_FOLDERS),*.py) $(call files,python,*.pyi) setup.py
SHELL_SCRIPTS := $(call files,$(CODE_FOLDERS),*.sh) .ci/run
TIDY_TARGETS  := $(addprefix tidy/,$(filter-out $(UNBUILT),$(filter %.c,$(call sources,$(CODE_FOLDERS)))))

.PHONY: lint lint-format lint-tidy lint-scripts lint-folders lint-interface lint-guards record-interface format $(TIDY_TARGETS)

lint:
	@$(NEED) $(CLANG) $(CLANG_FORMAT) $(CLANG_TIDY) c++ python venv openblas lapacke jansson cunit mimalloc mpi
	@$(MAKE) $(PARALLEL) --keep-going --output-sync lint-folders lint-interface lint-guards lint-format lint-scripts lint-tidy

lint-folders:
	@scripts/checks/folders.sh
	@python3 -B scripts/checks/circles.py
	@scripts/checks/kernels.sh

lint-interface:
	@python3 -B scripts/checks/interface.py $(CLANG) $(SONAME)

lint-guards:
	@CC='$(CC)' scripts/checks/guards.sh
	@python3 -B scripts/checks/interface_test.py $(CLANG)

record-interface:
	@$(NEED) $(CLANG)
	$(call with_package,numpy,$(NUMPY_VENV),-B scripts/checks/interface.py $(CLANG) $(SONAME) --record)

lint-format:
	@$(CLANG_FORMAT) --dry-run --Werror $(FORMATTED)

# `make tidy/source/mem/heap.c` checks one file.
lint-tidy: $(TIDY_TARGETS)
tidy/source/%: INCLUDES := -Iinclude -Isource -DXMEM_ASSERTIONS
# The analyzer's budget of paths for each function. The suites run under the sanitizers in its place.
TIDY_FLAGS := -Xclang -analyzer-config -Xclang max-nodes=20000
tidy/source/test/%: TIDY_CHECKS := -clang-analyzer-*
# These would only take time: one has no rules to apply, and the others are second names of checks that run.
TIDY_IDLE := -readability-identifier-naming,-cert-con36-c,-cert-con54-cpp,-cert-dcl03-c,-cert-dcl16-c,-cert-dcl54-cpp, \
             -cert-err09-cpp,-cert-err61-cpp,-cert-exp42-c,-cert-fio38-c,-cert-flp37-c,-cert-oop11-cpp,-cert-pos44-c
tidy/source/cli/%: INCLUDES := -Iinclude
tidy/bench/%: INCLUDES := $(BENCH_INCLUDES)
tidy/python/%: INCLUDES = $(EXTENSION_INCLUDES)
$(TIDY_TARGETS): tidy/%:
	@$(CLANG_TIDY) --quiet --checks='$(TIDY_IDLE),$(TIDY_CHECKS)' $* -- $(C_DIALECT) $(INCLUDES) $(WARNINGS) $(TIDY_FLAGS) \
	    -fno-caret-diagnostics

lint-scripts: $(LINT_VENV)/installed
	@$(LINT_VENV)/bin/ruff format --quiet --diff $(PYTHON_FILES)
	@$(LINT_VENV)/bin/ruff check --quiet $(PYTHON_FILES)
	@$(LINT_VENV)/bin/mypy --no-error-summary $(filter-out python/tests/%,$(PYTHON_FILES))
	@$(LINT_VENV)/bin/shellcheck $(SHELL_SCRIPTS)

format:
	@$(NEED) $(CLANG_FORMAT) venv
	@$(MAKE) --no-print-directory --silent $(LINT_VENV)/installed
	@$(CLANG_FORMAT) -i $(FORMATTED)
	@$(LINT_VENV)/bin/ruff format --quiet $(PYTHON_FILES)

$(LINT_VENV)/installed: mk/lint-requirements.txt
	python3 -m venv $(LINT_VENV)
	$(LINT_VENV)/bin/pip install --quiet --disable-pip-version-check --no-compile --requirement $<
	@touch $@
