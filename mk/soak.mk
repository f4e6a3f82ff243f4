# `make soak` runs the soak for SOAK_CALLS calls on the simulated device: under ASan with UBSan, under
# ThreadSanitizer, and with threads that stall at random places. Where there is a GPU it goes on there for
# SOAK_SECONDS, and for SOAK_CHECKED_SECONDS under compute-sanitizer. `make soak-sim` and `make soak-gpu` are
# the two halves, and SOAK_SEED picks other calls.

SOAK_CALLS           ?= 1000000
SOAK_SECONDS         ?= 180
SOAK_CHECKED_SECONDS ?= 45
SOAK_SEED            ?= 1

COMPUTE_SANITIZER ?= $(firstword $(wildcard $(dir $(NVCC))compute-sanitizer) compute-sanitizer)

SOAK := soak/threads --seed=$(SOAK_SEED)

# $(call soak_under,sanitizers,folder[,flags])
define soak_under
+@$(MAKE) $(PARALLEL) test-program CUDA=0 SANITIZE=$1 CFLAGS='$(strip -O1 -g1 $3)' BUILD=$2
$2/xmem-test sim $(SOAK) --calls=$(SOAK_CALLS)
endef

define soak_on_gpu
+@$(MAKE) $(PARALLEL) test-program
$(TEST_PROGRAM) gpu $(SOAK) --seconds=$(SOAK_SECONDS)
$(COMPUTE_SANITIZER) --error-exitcode 1 $(TEST_PROGRAM) gpu $(SOAK) --seconds=$(SOAK_CHECKED_SECONDS)
endef

# The hook must not call itself.
$(call objects,source/test/harness/stall.c): private COMPILE += -fno-sanitize-coverage=trace-pc

.PHONY: soak soak-sim soak-gpu

soak:
	@$(MAKE) --no-print-directory soak-sim
	@$(MAKE) --no-print-directory soak-gpu

soak-sim: private ASAN_AND_UBSAN := address,undefined
soak-sim:
	@$(NEED) compiler openblas lapacke jansson cunit
	$(call soak_under,$(ASAN_AND_UBSAN),$(BUILD)/sanitized)
	$(call soak_under,thread,$(BUILD)/threads)
	$(call soak_under,,$(BUILD)/stalling,-fsanitize-coverage=trace-pc)

soak-gpu: private HAS_GPU = $(and $(WITH_CUDA),$(filter GPU,$(shell nvidia-smi -L 2> /dev/null)))
soak-gpu:
	@$(NEED) compiler openblas lapacke jansson cunit
	$(if $(HAS_GPU),$(soak_on_gpu),@echo 'The soak on a GPU: skipped (no GPU)')
