# Checks against other builds of what xmem stands on.

.PHONY: test-toolkit cuda-objects check-cuda-archs test-openblas

# ---- the oldest CUDA toolkit ----

OLDEST_CUDA := 12.1
TOOLKIT     := $(abspath $(BUILD))/cuda-$(OLDEST_CUDA)
FETCH_CONDA := micromamba create --quiet --yes --no-deps --override-channels --channel conda-forge --prefix

# The compiler and the headers alone. NVTX is only headers, and may come from any toolkit.
$(TOOLKIT)/fetched:
	$(FETCH_CONDA) $(TOOLKIT) cuda-version=$(OLDEST_CUDA) cuda-nvcc-tools cuda-nvcc-impl cuda-nvcc-dev_linux-64 \
	    cuda-cudart-dev_linux-64 cuda-cccl_linux-64 cuda-nvrtc-dev libcublas-dev libcusolver-dev libcusparse-dev
	$(FETCH_CONDA) $(TOOLKIT)/nvtx cuda-nvtx-dev=12.4
	@touch $@

# For the oldest generation, and the first with every feature that the kernels use. Optimizers and machine code would only
# take time.
test-toolkit: $(TOOLKIT)/fetched
	@env -u CUDA_ARCHS $(MAKE) --no-print-directory check-cuda-archs CUDA=1
	@$(MAKE) $(PARALLEL) cuda-objects CUDA=1 NVCC=$(TOOLKIT)/bin/nvcc CFLAGS=-O0 WERROR=1 \
	    CUDA_TARGETS='$(foreach arch,75 90,-gencode arch=compute_$(arch),code=compute_$(arch))' \
	    NVCCFLAGS='-Xcicc -O0 -Xptxas -O0' \
	    CPPFLAGS='-isystem $(TOOLKIT)/nvtx/targets/x86_64-linux/include' BUILD=$(TOOLKIT)/build

cuda-objects: $(call objects,$(shell grep -rlE --include='*.c' --include='*.cu' 'cuda|CUDA|nvtx' source samples/cuda))

# A GPU runs PTX of its own generation or an earlier one, so that of the oldest supported GPU serves them all.
check-cuda-archs:
	@$(COMPILE_CUDA) --dryrun -c source/device/cuda/cuda_slide.cu 2>&1 | grep -q 'kind=ptx,sm=75,' || \
	    { echo 'The kernels lack PTX for compute capability 7.5, so some supported GPUs cannot run them.' >&2; exit 1; }

# ---- Debian's three builds of OpenBLAS ----

OPENBLAS_BUILDS := pthread openmp serial
OPENBLAS_SUITES := base/cores core/openblas core/matmul core/linalg core/attention

# They are unpacked here, so the system's own choice stays as it is.
$(BUILD)/openblas/%/unpacked:
	@rm -rf $(@D); mkdir -p $(@D)
	cd $(@D) && apt-get download -qq libopenblas0-$* && dpkg --extract *.deb . && ln -s usr/lib/*/openblas-$* lib
	@touch $@

test-openblas: $(OPENBLAS_BUILDS:%=$(BUILD)/openblas/%/unpacked)
	@$(NEED) compiler openblas lapacke jansson cunit
	@$(MAKE) $(PARALLEL) test-program
	@set -e; for build in $(OPENBLAS_BUILDS); do \
	    export LD_LIBRARY_PATH=$(abspath $(BUILD))/openblas/$$build/lib; \
	    ldd $(TEST_PROGRAM) | grep "$$LD_LIBRARY_PATH/libopenblas"; \
	    $(TEST_PROGRAM) cpu $(OPENBLAS_SUITES); \
	done
