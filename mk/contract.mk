# The program that contracts tensor networks, and where gpt2.mk has found MPI, the same for many processes.

CONTRACTORS := $(BIN)/contract $(if $(MPI_FLAGS),$(BIN)/contract-mpi)
UNBUILT     += $(if $(MPI_FLAGS),,samples/contract/mpi.c)

$(BUILD)/samples/contract/mpi.c.o tidy/samples/contract/mpi.c: INCLUDES += $(MPI_INCLUDES)

$(BIN)/contract:     $(call objects,samples/contract/alone.c)
$(BIN)/contract-mpi: $(call objects,samples/contract/mpi.c)
$(BIN)/contract-mpi: SAMPLE_LIBS := $(MPI_LIBS)

$(CONTRACTORS): $(call objects,$(patsubst %,samples/contract/%.c,jet main options range show) samples/transformer/complain.c) \
                $(BUILD)/libxmem.a
	$(call step,LINK) $(LINK) $(filter %.o,$^) $(BUILD)/libxmem.a $(SAMPLE_LIBS) $(LIBS) -o $@

.PHONY: test-contract

all: $(CONTRACTORS)

test-contract: $(CONTRACTORS)
	@scripts/checks/contract.sh $(BIN)
