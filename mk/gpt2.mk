# GPT-2 and Llama, and where MPI is found the data-parallel sample, for NCCL too if that is. The library links neither.

MPICC        ?= mpicc
MPI_FLAGS    := $(shell $(MPICC) -show 2>/dev/null)
MPI_INCLUDES := $(patsubst -I%,-isystem %,$(filter -I%,$(MPI_FLAGS)))
MPI_LIBS     := $(filter -L% -l% -Wl%,$(MPI_FLAGS))
WITH_NCCL    := $(if $(WITH_CUDA),$(shell $(CC) $(C_DIALECT) -E -include nccl.h -x c /dev/null >/dev/null 2>&1 && echo yes))

TRANSFORMERS     := $(BIN)/gpt2 $(BIN)/llama
PARALLEL_SAMPLES := $(if $(MPI_FLAGS),$(BIN)/parallel-mpi $(if $(WITH_NCCL),$(BIN)/parallel-nccl))
PARALLEL_OBJECTS := $(call objects,samples/parallel/main.c samples/gpt2/network.c \
                        $(patsubst %,samples/transformer/%.c,complain forward model tokens))
UNBUILT          := $(if $(WITH_NCCL),,samples/parallel/cuda/nccl.c)

$(BUILD)/samples/parallel/% tidy/samples/parallel/%: INCLUDES += $(MPI_INCLUDES)
$(PARALLEL_SAMPLES): SAMPLE_LIBS := $(MPI_LIBS)

$(TRANSFORMERS):      $(call objects,$(wildcard samples/transformer/*.c))
$(BIN)/gpt2:          $(call objects,$(wildcard samples/gpt2/*.c))
$(BIN)/llama:         $(call objects,$(wildcard samples/llama/*.c))
$(BIN)/parallel-mpi:  $(call objects,samples/parallel/mpi.c) $(PARALLEL_OBJECTS)
$(BIN)/parallel-nccl: $(call objects,samples/parallel/cuda/nccl.c) $(PARALLEL_OBJECTS)
$(BIN)/parallel-nccl: SAMPLE_LIBS += -lnccl

$(TRANSFORMERS) $(PARALLEL_SAMPLES): $(BUILD)/libxmem.a
	$(call step,LINK) $(LINK) $(filter %.o,$^) $(BUILD)/libxmem.a $(SAMPLE_LIBS) $(LIBS) -o $@

.PHONY: gpt2-programs test-gpt2 bench-gpt2

all gpt2-programs: $(TRANSFORMERS) $(PARALLEL_SAMPLES)

# Where MPI cannot be installed, its checks say "skipped".
test-gpt2:
	-@$(NEED) mpi
	@$(MAKE) $(PARALLEL) --silent gpt2-programs
	@scripts/checks/gpt2.sh $(BIN)

# GPT2_FLAGS="--only xmem" or "--only torch" measures one side.
bench-gpt2:
	@$(NEED) compiler openblas lapacke jansson
	@$(MAKE) $(PARALLEL) $(BIN)/gpt2 >&2
	@$(PYTHON) bench/limits/gpt2.py $(BIN)/gpt2 --plot docs/training.svg $(GPT2_FLAGS)
