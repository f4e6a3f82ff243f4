# The benchmarks. `make bench` prints markdown on standard output, and everything else on standard error.

LISTS  ?= $(patsubst %,bench/lists/%.tsv,batch tiny densenet201 resnet50 gpt2)
PYTHON ?= python3

BENCH_OBJECTS  := $(call objects,$(call sources,bench))
BENCH_COMMON   := $(filter $(BUILD)/bench/common/%,$(BENCH_OBJECTS))
BENCH_PROGRAMS := $(addprefix $(BIN)/bench-,host-copy overhead allocate-host $(if $(WITH_CUDA),flush allocate-gpu))
TORCH_RESULTS  := $(BUILD)/torch-flush.tsv

$(BUILD)/bench/%: INCLUDES := -Iinclude -Ibench

$(BIN)/bench-host-copy:     $(call objects,bench/host_copy.c)
$(BIN)/bench-overhead:      $(call objects,bench/overhead.c)
$(BIN)/bench-allocate-host: $(call objects,bench/allocate_host.c)
$(BIN)/bench-allocate-host: PEER_LIBS := -lmimalloc
$(BIN)/bench-allocate-gpu:  $(call objects,bench/cuda/gpu.c bench/cuda/allocate_gpu.c)
$(BIN)/bench-flush:         $(call objects,bench/cuda/gpu.c $(wildcard bench/cuda/flush/*.c))

$(BENCH_PROGRAMS): $(BENCH_COMMON) $(BUILD)/libxmem.a
	$(call step,LINK) $(LINK) $(filter %.o,$^) $(BUILD)/libxmem.a $(PEER_LIBS) $(LIBS) -o $@

-include $(BENCH_OBJECTS:.o=.d)

.PHONY: bench bench-programs

bench-programs: $(BENCH_PROGRAMS)

bench:
	@$(NEED) compiler openblas mimalloc
	@$(MAKE) $(PARALLEL) bench-programs >&2
ifdef WITH_CUDA
	@if $(PYTHON) -c 'import importlib.util, sys; sys.exit(not importlib.util.find_spec("torch"))'; \
	then $(PYTHON) bench/torch_flush.py $(LISTS); \
	else echo 'PyTorch is skipped: $(PYTHON) cannot import it.' >&2; fi > $(TORCH_RESULTS)
	@$(BIN)/bench-flush --torch $(TORCH_RESULTS) $(LISTS)
	@$(BIN)/bench-allocate-gpu
endif
	@$(BIN)/bench-allocate-host
	@$(BIN)/bench-host-copy $(LISTS)
	@$(BIN)/bench-overhead $(LISTS)
