# `make run` is a newcomer's first command, so it builds for this machine alone, and optimizes less. That build has a
# folder of its own, and nothing else uses it.

RUN := $(BUILD)/run

# $(call unless_given,variable,value) is an argument for make that replaces the Makefile's default, but not the user's choice.
unless_given = $(if $(filter file,$(origin $1)),$1='$2')

# The latest generation that the toolkit knows and the GPU can run; nothing without a GPU.
NATIVE_ARCH = $(shell $(NVCC) --list-gpu-arch | sed 's/compute_//' | sort -n | \
                  awk -v gpu="$$($(RUN)/capability)" '$$1 >= 70 && $$1 <= gpu + 0 { arch = $$1 } END { print arch }')
RUN_ARCHS   = $(if $(WITH_CUDA),$(if $(filter file,$(origin CUDA_ARCHS)),$(NATIVE_ARCH),$(CUDA_ARCHS)))

# $(call run_options,archs). With a GPU the host's kernels stay idle.
run_options = $(if $1,CUDA_ARCHS='$1' $(call unless_given,CFLAGS,-O1) $(call unless_given,NVCCFLAGS,-O1), \
                      CUDA=0 $(call unless_given,CFLAGS,-O2))

$(RUN)/capability: scripts/capability.c | run-packages
	$(call step,CC) $(CC) $< -ldl -o $@

.PHONY: run run-packages

run-packages:
	@$(NEED) compiler openblas lapacke jansson

run: run-packages $(if $(WITH_CUDA),$(RUN)/capability)
	@$(MAKE) $(PARALLEL) $(call run_options,$(RUN_ARCHS)) BUILD=$(RUN) BIN=$(RUN)/bin $(RUN)/bin/ngram
	@$(RUN)/bin/ngram $(TEXT)
