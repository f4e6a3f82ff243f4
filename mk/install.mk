# `make install`, and the checks of xmem as its users get it.

# Some shells leave the tilde of PREFIX=~/folder as it is.
INSTALL_PREFIX := $(abspath $(PREFIX:~/%=$(HOME)/%))
STAGE          := $(DESTDIR)$(INSTALL_PREFIX)
TEST_PREFIX    := $(abspath $(BUILD))/test-prefix

# Neither make's functions nor the output of pkg-config can carry a path with spaces.
ifneq ($(and $(filter install,$(MAKECMDGOALS)),$(word 2,$(PREFIX))),)
$(error PREFIX may not hold a space: "$(PREFIX)")
endif

# The archive of OpenBLAS also needs the runtimes of Fortran and perhaps of OpenMP. They are named only if the compiler
# has them, since a program that takes OpenBLAS as a shared library links without.
if_archived = $(if $(filter /%,$(shell $(CC) -print-file-name=lib$1.a)),-l$1)
STATIC_LIBS = $(patsubst -lopenblas,-lopenblas $(foreach name,gfortran quadmath gomp,$(call if_archived,$(name))),$(LIBS))

# $(call configure,name,folder) installs mk/install/name.in with its blanks filled in.
for_sed   = $(subst &,\&,$(subst |,\|,$1))
configure = sed -e 's|@PREFIX@|$(call for_sed,$(INSTALL_PREFIX))|' -e 's|@LIBS@|$(call for_sed,$(LIBS))|' \
                -e 's|@STATIC_LIBS@|$(call for_sed,$(STATIC_LIBS))|' -e 's|@VERSION@|$(VERSION)|' \
                -e 's|@SONAME@|$(SONAME)|' mk/install/$1.in > '$(STAGE)/$2/$1' && \
            chmod 644 '$(STAGE)/$2/$1'

.PHONY: install test-product test-pip test-clang

install: $(LIBRARIES) $(BIN)/xmem
	@install -d $(patsubst %,'$(STAGE)/%',bin include/xmem lib/pkgconfig lib/cmake/xmem)
	@install $(BIN)/xmem '$(STAGE)/bin'
	@install -m 644 include/xmem.h '$(STAGE)/include'
	@install -m 644 include/xmem/*.h '$(STAGE)/include/xmem'
	@install -m 644 $(BUILD)/libxmem.a $(BUILD)/$(SONAME) '$(STAGE)/lib'
	@ln -sf $(SONAME) '$(STAGE)/lib/libxmem.so'
	@$(call configure,xmem.pc,lib/pkgconfig)
	@$(call configure,xmem-config.cmake,lib/cmake/xmem)
	@$(call configure,xmem-config-version.cmake,lib/cmake/xmem)
	@echo 'Installed xmem $(VERSION), $(if $(WITH_CUDA),with,without) CUDA, in $(STAGE)'

# Where pkg-config or CMake cannot be installed, the checks that need it say "skipped".
test-product: all
	@$(NEED) c++
	-@$(NEED) pkg-config cmake
	@scripts/checks/folders.sh $(LIB_OBJECTS)
	@python3 -B scripts/checks/circles.py $(LIB_OBJECTS)
	@rm -rf $(TEST_PREFIX)
	@$(MAKE) --silent install PREFIX=$(TEST_PREFIX) DESTDIR=
	@CC='$(CC)' CXX='$(CXX)' NVCC='$(if $(WITH_CUDA),$(NVCC))' SANITIZER='$(SANITIZER)' \
	    scripts/checks/product.sh $(TEST_PREFIX) $(BIN) $(CUDA_SAMPLES)
	@CC='$(CC)' CUDA_RUNTIME='$(CUDA_RUNTIME)' SANITIZER='$(SANITIZER)' scripts/checks/archive.sh $(TEST_PREFIX)
	@$(if $(WITH_CUDA),CC='$(CC)' scripts/checks/run.sh $(NVCC) $(CUDA_CPPFLAGS))
	@python3 scripts/checks/manual.py '$(CC) $(SANITIZER)' $(TEST_PREFIX)
	@scripts/checks/cli.sh $(TEST_PREFIX)/bin/xmem $(BIN)/ngram
	@CC='$(CC)' SANITIZER='$(SANITIZER)' scripts/checks/checkers.sh $(TEST_PREFIX)
	@$(MAKE) --no-print-directory test-gpt2 test-contract

# CUDA=1 has pip build for the GPU too.
test-pip:
	@PYTHON='$(PYTHON)' $(NEED) compiler c++ jansson python venv git
	@CUDA=$(or $(CUDA),0) CFLAGS=-O0 PYTHON='$(PYTHON)' scripts/checks/pip.sh

# The simulated device computes with the same code as the CPU. SUITES=sim adds it.
test-clang:
	@$(NEED) $(CLANG) c++ openblas lapacke jansson cunit python
	@$(MAKE) $(PARALLEL) all test-program python CC=$(CLANG) CXX=$(CLANG:clang%=clang++%) CUDA=0 WERROR=1 CFLAGS=-O1 \
	    SUITE_CFLAGS=-O0 BUILD=$(BUILD)/clang BIN=$(BUILD)/clang/bin
	$(BUILD)/clang/xmem-test cpu --quick $(SUITES)
