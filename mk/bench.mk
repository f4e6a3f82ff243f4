# The benchmarks. `make bench` prints markdown on standard output, and everything else on standard error.

LISTS  ?= $(patsubst %,bench/lists/%.tsv,batch tiny densenet201 dinov2 resnet50 smollm2 whisper gpt2)
SCALED ?= $(patsubst %,bench/lists/%.tsv,tiny gpt2)
TRACES ?= $(wildcard bench/traces/*.trace)
PYTHON ?= python3

BENCH_OBJECTS  := $(call objects,$(call sources,bench))
BENCH_COMMON   := $(filter $(BUILD)/bench/common/%,$(BENCH_OBJECTS))
MEMORY_COMMON  := $(call objects,$(wildcard bench/memory/*.c) $(patsubst %,source/cli/%.c,trace player units))
MEMORY_BENCHES := $(addprefix $(BIN)/bench-memory-,host $(if $(WITH_CUDA),gpu))
ADD_BENCHES    := $(addprefix $(BIN)/bench-add-,host $(if $(WITH_CUDA),gpu))
BENCH_PROGRAMS := $(addprefix $(BIN)/bench-,host-copy overhead scale threads schedule disk allocate-host) \
                  $(if $(WITH_CUDA),$(BIN)/bench-flush $(BIN)/bench-allocate-gpu) $(MEMORY_BENCHES) $(ADD_BENCHES)

# The benchmarks read and play traces with the command's code.
BENCH_INCLUDES := -Iinclude -Ibench -Isource/cli
$(BUILD)/bench/%: INCLUDES := $(BENCH_INCLUDES)

# The spill schedule is no part of the interface, so its benchmark takes it from an archive with the internal names.
$(BUILD)/bench/spill/% tidy/bench/spill/%: INCLUDES := $(BENCH_INCLUDES) -Isource

$(BUILD)/bench/internals.a: $(filter-out $(CORE_OBJECTS),$(LIB_OBJECTS)) $(BUILD)/link.stamp
	$(call step,AR) rm -f $@; $(AR) qcsT $@ $(filter %.o,$^)

$(BIN)/bench-host-copy:     $(call objects,bench/host_copy.c)
$(BIN)/bench-overhead:      $(call objects,bench/overhead.c)
$(BIN)/bench-scale:         $(call objects,bench/scale.c)
$(BIN)/bench-threads:       $(call objects,bench/threads.c)
$(BIN)/bench-disk:          $(call objects,bench/disk.c)
$(BIN)/bench-schedule:      $(call objects,$(wildcard bench/spill/*.c)) $(BUILD)/bench/internals.a
$(BIN)/bench-schedule:      EXTRA_LIBS := $(BUILD)/bench/internals.a
$(BIN)/bench-allocate-host: $(call objects,bench/allocate_host.c)
$(BIN)/bench-allocate-host: EXTRA_LIBS := -lmimalloc
$(BIN)/bench-allocate-gpu:  $(call objects,bench/cuda/gpu.c bench/cuda/allocate_gpu.c)
$(BIN)/bench-flush:         $(call objects,bench/cuda/gpu.c $(wildcard bench/cuda/flush/*.c))
$(BIN)/bench-add-host:      $(call objects,bench/add_host.c)
$(BIN)/bench-add-gpu:       $(call objects,bench/cuda/gpu.c bench/cuda/add_gpu.cu)
$(BIN)/bench-memory-host:   $(call objects,bench/memory_host.c) $(MEMORY_COMMON)
$(BIN)/bench-memory-gpu:    $(call objects,bench/cuda/gpu.c $(wildcard bench/cuda/memory/*.c)) $(MEMORY_COMMON)

$(BENCH_PROGRAMS): $(BENCH_COMMON) $(BUILD)/libxmem.a
	$(call step,LINK) $(LINK) $(filter %.o,$^) $(BUILD)/libxmem.a $(EXTRA_LIBS) $(LIBS) -o $@

-include $(BENCH_OBJECTS:.o=.d)

# $(call torch,script and arguments[,environment]). Whatever becomes of PyTorch, the other figures are printed.
torch = if $(PYTHON) -c 'import importlib.util, sys; sys.exit(not importlib.util.find_spec("torch"))'; \
        then $2 $(PYTHON) $1 || echo '$(firstword $1) failed: some figures of PyTorch are missing.' >&2; \
        else echo 'PyTorch is skipped: $(PYTHON) cannot import it.' >&2; fi

.PHONY: bench bench-threads bench-schedule bench-memory bench-compute bench-llama bench-programs

bench-programs: $(BENCH_PROGRAMS)

bench:
	@$(NEED) compiler openblas lapacke jansson mimalloc
	@$(MAKE) $(PARALLEL) bench-programs >&2
ifdef WITH_CUDA
	@$(call torch,bench/torch_flush.py $(LISTS)) > $(BUILD)/torch-flush.tsv
	@$(BIN)/bench-flush --torch $(BUILD)/torch-flush.tsv $(LISTS)
	@$(BIN)/bench-allocate-gpu
endif
	@$(BIN)/bench-allocate-host
	@$(BIN)/bench-threads
	@$(BIN)/bench-schedule
	@$(BIN)/bench-host-copy $(LISTS)
	@$(BIN)/bench-scale $(SCALED)
	@$(BIN)/bench-overhead $(LISTS)
	@$(MAKE) --no-print-directory bench-memory

bench-threads bench-schedule:
	@$(NEED) compiler openblas lapacke jansson
	@$(MAKE) $(PARALLEL) $(BIN)/$@ >&2
	@$(BIN)/$@

SPILL_FOLDER ?= $(BUILD)

.PHONY: bench-disk
bench-disk:
	@$(NEED) compiler openblas lapacke jansson
	@$(MAKE) $(PARALLEL) $(BIN)/$@ >&2
	@$(BIN)/$@ $(SPILL_FOLDER)

bench-memory:
	@$(NEED) compiler openblas lapacke jansson
	@$(MAKE) $(PARALLEL) $(MEMORY_BENCHES) >&2
	@$(BIN)/bench-memory-host $(TRACES)
ifdef WITH_CUDA
	@for expandable in False True; do \
	    $(call torch,bench/torch_memory.py $(TRACES),PYTORCH_CUDA_ALLOC_CONF=expandable_segments:$$expandable); \
	done > $(BUILD)/torch-memory.tsv
	@$(BIN)/bench-memory-gpu --torch $(BUILD)/torch-memory.tsv $(TRACES)
endif

# They need NumPy, and PyTorch for the GPU's tables. ONLY=host or ONLY=gpu leaves out the others.
COMPUTE ?= $(filter-out einsum_plan jet race cusparse,$(basename $(notdir $(sort $(wildcard bench/compute/*.py)))))

$(BUILD)/libdirect.so: $(call objects,bench/cuda/direct/linalg.c)
	$(call step,LINK) $(LINK) -shared $< $(CUDA_LIBS) -pthread -o $@

bench-compute:
	@$(MAKE) $(PARALLEL) $(BUILD)/libxmem.so $(ADD_BENCHES) $(if $(WITH_CUDA),$(BUILD)/libdirect.so) >&2
	@for name in $(COMPUTE); do \
	    XMEM_LIBRARY=$(abspath $(BUILD)/libxmem.so) XMEM_BIN=$(BIN) PYTHONPATH=source/test/numpy:bench/limits$${PYTHONPATH:+:$$PYTHONPATH} \
	        $(PYTHON) bench/compute/$$name.py $(ONLY:%=--only %) || exit; \
	done

# LARGE_FLAGS="--only score" or "--only train" measures one of the two.
.PHONY: bench-large
bench-large:
	@$(NEED) compiler openblas lapacke jansson
	@$(MAKE) $(PARALLEL) $(BIN)/llama >&2
	@$(PYTHON) bench/limits/llama.py $(BIN)/llama $(LARGE_FLAGS)

# OFFLOAD_FLAGS=--help lists its switches. Its processes are forked, so no import may start CUDA to look for a GPU.
# Huge pages shorten the making of its models.
.PHONY: bench-offload bench-reread
bench-offload bench-reread: export PYTHONPATH := bench/limits$(PYTHONPATH:%=:%)
bench-offload bench-reread: export PYTORCH_NVML_BASED_CUDA_CHECK := 1
bench-offload bench-reread: export THP_MEM_ALLOC_ENABLE ?= 1
bench-offload bench-reread: export XMEM_CACHE ?= $(abspath $(BUILD))/bridge
bench-offload:
	$(call with_package,numpy torch transformers,$(CLIENTS_VENV),bench/offload/compare.py $(OFFLOAD_FLAGS))

# REREAD_FLAGS=--help lists its switches.
bench-reread:
	@$(NEED) compiler openblas lapacke jansson
	@$(MAKE) $(PARALLEL) $(BIN)/llama >&2
	$(call with_package,numpy torch transformers,$(CLIENTS_VENV),bench/offload/from_disk.py $(BIN)/llama $(REREAD_FLAGS))

# LLAMA_FLAGS=--help lists its switches.
bench-llama:
	@$(NEED) compiler openblas lapacke jansson
	@$(MAKE) $(PARALLEL) $(BIN)/llama >&2
	@$(PYTHON) bench/llama/tokens_a_second.py $(BIN)/llama $(LLAMA_FLAGS)
