# make            the libraries in build/, and the xmem command and the sample programs in bin/
# make run        trains the sample language model on TEXT="files...", with a quick build for this machine in build/run
# make test       the CUnit suites (only SUITES="names..." if given), then the checks of the built product
# make test-numpy the checks against NumPy and SciPy, with PYTEST_FLAGS; `make test` ends with them unless SANITIZE is set
# make python     the Python package in build/python; `make test` ends with `make test-python` too
# make test-clients the checks that need PyTorch, CuPy or a downloaded model; `make bench-python` times the package
# make test-pip   installs the last commit's package with pip, from a wheel and from a git URL
# make test-clang builds with clang and without CUDA, and runs the quick suites
# make test-toolkit compiles the CUDA code with the oldest supported toolkit, which micromamba fetches
# make test-openblas runs the suites that call OpenBLAS with each of Debian's three builds of it
# make bench      the tables of docs/performance.md, for LISTS="files..." and TRACES="files...";
#                 `make bench-memory`, `make bench-threads` and `make bench-schedule` each print a part
# make bench-gpt2 GPT-2 under memory limits beside PyTorch, and its plot; `make bench-large` has Llamas of 7B and 3B
# make bench-offload PyTorch's models under `xmem.offload`, beside accelerate, diffusers, FSDP2 and TrainStream
# make bench-reread a Llama of 7B that is read from its checkpoint in every pass, beside accelerate
# make bench-llama SmolLM2's tokens a second on the CPU, beside transformers and llama.cpp
# make soak       random calls against a model, under faults: on the simulated device under the sanitizers, then on a GPU
# make fuzz       a short, seeded run of libFuzzer on the readers of files and formulas; FUZZ_RUNS=n FUZZ_SEED=n for another
# make install    the command, headers, libraries, and files for pkg-config and CMake under PREFIX
# make lint       clang-format, clang-tidy, ruff, mypy and shellcheck; `make format` rewrites the files
#
# `run`, `test`, `bench` and `lint` install the packages that they lack, and work on all cores.
#
# CUDA=0                       builds without CUDA; by default it is used where nvcc is found
# CUDA_ARCHS="80 90"           GPU generations to compile for; by default all current ones
# SANITIZE=address,undefined   or thread; it also turns on the library's assertions, which otherwise only the C suites run
# WERROR=1                     makes warnings errors
# BUILD=dir BIN=dir            keeps several builds side by side
# V=1                          shows the commands

VERSION   := $(shell awk '/define XM_VERSION_/ { print $$3 }' include/xmem/version.h | paste -sd .)
SONAME    := libxmem.so.1

BUILD     ?= build
BIN       ?= $(if $(filter build,$(BUILD)),bin,$(BUILD)/bin)
PREFIX    ?= /usr/local
CFLAGS    ?= -O3 -g
NM        ?= nm
OBJCOPY   ?= objcopy
OBJDUMP   ?= objdump

.DEFAULT_GOAL := all
.DELETE_ON_ERROR:
.SUFFIXES:

include mk/cuda.mk

# ---- sources ----

# $(call files,folders,pattern). Whatever lies in a folder named cuda/ is built only with CUDA.
files      = $(sort $(shell find $1 -type f -name '$2'))
sources    = $(sort $(shell find $1 \( -name '*.c' -o -name '*.cu' \) $(if $(WITH_CUDA),,! -path '*/cuda/*')))
objects    = $(patsubst %,$(BUILD)/%.o,$1)

LIB_OBJECTS    := $(call objects,$(filter-out source/test/% source/cli/%,$(call sources,source)))
CORE_OBJECTS   := $(filter $(BUILD)/source/core/%,$(LIB_OBJECTS))
TEST_OBJECTS   := $(call objects,$(filter source/test/%,$(call sources,source)))
CLI_OBJECTS    := $(call objects,$(call sources,source/cli))
SAMPLE_OBJECTS := $(call objects,$(call sources,samples))
SAMPLES        := $(patsubst samples/%.c,$(BIN)/%,$(wildcard samples/*.c))
CUDA_SAMPLES   := $(patsubst samples/cuda/%,$(BIN)/%,$(basename $(call sources,samples/cuda)))
LIBRARIES      := $(BUILD)/libxmem.a $(BUILD)/libxmem.so
TEST_PROGRAM   := $(BUILD)/xmem-test

# The C files outside core/ have assertions, and so has one that takes a lock inline. The suites link a second build of
# them, in which those are active; under a sanitizer it is the only one.
ASSERTING      := $(filter %.c.o,$(filter-out $(CORE_OBJECTS),$(LIB_OBJECTS))) $(call objects,source/core/map/map.c)
ASSERT_OBJECTS := $(if $(SANITIZE),$(ASSERTING),$(ASSERTING:$(BUILD)/%=$(BUILD)/assert/%))
TESTED_OBJECTS := $(ASSERT_OBJECTS) $(filter-out $(ASSERTING),$(LIB_OBJECTS))

TEXT ?= $(wildcard README.md docs/*.md) $(call files,include source samples,*.[ch])

# ---- flags ----

WARNINGS  := -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wstrict-prototypes -Wmissing-prototypes \
             -Wold-style-definition -Wformat=2 -Wundef -Wvla -Wwrite-strings -Wpointer-arith \
             -Wno-missing-field-initializers $(if $(filter 1,$(WERROR)),-Werror)
SANITIZER := $(if $(SANITIZE),-fsanitize=$(SANITIZE) -fno-sanitize-recover=all -fno-omit-frame-pointer)
C_DIALECT := -std=c11 -D_GNU_SOURCE $(CUDA_CPPFLAGS) $(CPPFLAGS)

COMPILE   := $(CC) $(C_DIALECT) $(WARNINGS) -pthread -fPIC -fno-semantic-interposition -fno-math-errno \
             -fno-trapping-math $(SANITIZER) $(CFLAGS)
LINK      := $(CC) $(SANITIZER) $(CFLAGS) $(LDFLAGS)
LIBS      := $(strip $(CUDA_LIBS) -llapacke -lopenblas -ljansson -ldl -lm -pthread $(LDLIBS))

# The suites spend their time in the library, so optimizing them further would only slow the build. To build
# and run the quick ones once, SUITE_CFLAGS=-O0 is quicker still.
$(TEST_OBJECTS): private COMPILE += -O1
$(filter %_test.c.o,$(TEST_OBJECTS)): private COMPILE += $(SUITE_CFLAGS)
$(TEST_OBJECTS) $(ASSERT_OBJECTS): private COMPILE += -DXMEM_ASSERTIONS

# A fused formula has the bits of the separate calls only if neither fuses a product with a sum. Its kernel's headers are
# built into the library as text.
$(call objects,source/core/map/cuda/map.cu): private COMPILE_CUDA += -fmad=false
KERNEL_TEXTS := source/core/eval/cuda/texts.c
$(call objects,$(KERNEL_TEXTS)): $(shell sed -nE 's/^ +X.[a-z_]+, "(.*)", "(.*)".*/\1\2/p' $(KERNEL_TEXTS))

# Elsewhere a fused multiply-add is asked for by name.
$(call objects,source/core/network/cpu/kernels.c): private COMPILE += -ffp-contract=fast

# The CUB of older toolkits is no system header, and shadows its own members. Its statics must not become unique
# symbols, which no tool can make local.
$(call objects,source/core/sort/cuda/radix.cu): private COMPILE_CUDA += -Xcompiler -Wno-shadow,-fno-gnu-unique

# Only the library and its suites see the internal headers.
INCLUDES  := -Iinclude
$(BUILD)/source/% $(BUILD)/assert/%: INCLUDES := -Iinclude -Isource
$(BUILD)/source/cli/%: INCLUDES := -Iinclude

step     = $(if $(filter 1,$(V)),,@printf '  %-6s %s\n' $1 $@;) mkdir -p $(@D);
PARALLEL = --no-print-directory $(if $(filter -j%,$(MAKEFLAGS)),,-j$(shell nproc))
NEED     = CC='$(CC)' CXX='$(CXX)' FLAGS='$(CPPFLAGS) $(LDFLAGS)' scripts/need.sh

# ---- building ----

.PHONY: all
all: $(LIBRARIES) $(BIN)/xmem $(SAMPLES) $(CUDA_SAMPLES)

# Each of these files changes only with its text, so what depends on it is remade just then.
$(BUILD)/compile.stamp: export STAMP = $(COMPILE) $(COMPILE_CUDA)
$(BUILD)/link.stamp: export STAMP = $(LINK) $(LIBS) $(LIB_OBJECTS) $(TEST_OBJECTS)
$(BUILD)/compile.stamp $(BUILD)/link.stamp: FORCE
	@mkdir -p $(@D); printenv STAMP | cmp -s - $@ || printenv STAMP > $@

# A plain `make` installs nothing, so it only says what is missing.
$(BUILD)/basics.found:    WANTED := compiler jansson
$(BUILD)/libraries.found: WANTED := compiler jansson openblas lapacke
$(BUILD)/basics.found $(BUILD)/libraries.found:
	@$(NEED) --check $(WANTED)
	@mkdir -p $(@D); touch $@

$(filter-out $(CORE_OBJECTS),$(LIB_OBJECTS)) $(ASSERT_OBJECTS): | $(BUILD)/basics.found
$(CORE_OBJECTS) $(TEST_OBJECTS): | $(BUILD)/libraries.found

$(BUILD)/%.c.o: %.c $(BUILD)/compile.stamp
	$(call step,CC) $(COMPILE) $(INCLUDES) -MMD -MP -c $< -o $@

$(BUILD)/assert/%.c.o: %.c $(BUILD)/compile.stamp
	$(call step,CC) $(COMPILE) $(INCLUDES) -MMD -MP -c $< -o $@

$(BUILD)/%.cu.o: %.cu $(BUILD)/compile.stamp
	$(call step,NVCC) $(COMPILE_CUDA) $(INCLUDES) -MMD -MP -c $< -o $@

$(BUILD)/libxmem.a: $(LIB_OBJECTS) scripts/archive.sh $(BUILD)/link.stamp
	$(call step,AR) $(foreach tool,CC LD NM OBJCOPY OBJDUMP AR,$(tool)='$($(tool))') scripts/archive.sh $@ $(LIB_OBJECTS)

# It stays loaded after dlclose, since its worker threads may still be running.
$(BUILD)/$(SONAME): $(LIB_OBJECTS) mk/exports.map $(BUILD)/link.stamp
	$(call step,LINK) $(LINK) -shared -Wl,-soname,$(SONAME),--version-script=mk/exports.map,-z,nodelete \
	    $(LIB_OBJECTS) $(LIBS) -o $@

$(BUILD)/libxmem.so: $(BUILD)/$(SONAME)
	@ln -sf $(SONAME) $@

$(BIN)/xmem: $(CLI_OBJECTS) $(BUILD)/libxmem.a
	$(call step,LINK) $(LINK) $^ $(LIBS) -o $@

$(SAMPLES): $(BIN)/%: $(BUILD)/samples/%.c.o
$(foreach file,$(call sources,samples/cuda),$(eval $(BIN)/$(basename $(notdir $(file))): $(call objects,$(file))))

$(SAMPLES) $(CUDA_SAMPLES): $(BUILD)/libxmem.a
	$(call step,LINK) $(LINK) $(filter %.o,$^) $(BUILD)/libxmem.a $(LIBS) -o $@

# The suites see the internal names, weigh the library's allocations and make them and the disk fail. Wrapping
# in a step of its own spares those of the static CUDA runtime.
$(TEST_PROGRAM).o: $(TEST_OBJECTS) $(TESTED_OBJECTS) $(BUILD)/link.stamp
	$(call step,LD) $(LD) -r $(addprefix --wrap=,malloc calloc realloc aligned_alloc free pread pwrite fallocate dlopen) $(filter %.o,$^) -o $@

$(TEST_PROGRAM): $(TEST_PROGRAM).o
	$(call step,LINK) $(LINK) $< -lcunit $(LIBS) -o $@

-include $(patsubst %.o,%.d,$(sort $(LIB_OBJECTS) $(ASSERT_OBJECTS)) $(TEST_OBJECTS) $(CLI_OBJECTS) $(SAMPLE_OBJECTS))

# ---- using what was built ----

.PHONY: test test-program clean FORCE

test-program: $(TEST_PROGRAM)

test:
	@$(NEED) compiler openblas lapacke jansson cunit
	@$(MAKE) $(PARALLEL) all test-program
	$(TEST_PROGRAM) $(SUITES)
	@$(if $(SUITES),,$(MAKE) --no-print-directory test-product)
	@$(if $(SUITES)$(SANITIZE),,$(MAKE) --no-print-directory test-numpy)
	@$(if $(SUITES)$(SANITIZE),,$(MAKE) --no-print-directory test-python)

clean:
	rm -rf $(BUILD) $(BIN)

include mk/bench.mk mk/fuzz.mk mk/gpt2.mk mk/contract.mk mk/install.mk mk/lint.mk mk/numpy.mk mk/python.mk \
        mk/allocator.mk mk/run.mk mk/soak.mk mk/platforms.mk
