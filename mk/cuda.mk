# Finds the CUDA toolkit. With one, WITH_CUDA is set, and so are CUDA_CPPFLAGS, CUDA_RUNTIME, CUDA_LIBS and COMPILE_CUDA.

ifneq ($(CUDA),0)
NVCC ?= $(firstword $(shell command -v nvcc) $(wildcard $(CUDA_HOME)/bin/nvcc /usr/local/cuda/bin/nvcc))
NVCC := $(shell command -v '$(NVCC)')
WITH_CUDA := $(if $(NVCC),$(shell $(NVCC) --version | \
                 awk -F '[ .,]+' '/release/ && $$5 * 100 + $$6 >= 1201 { print "yes" }'))

ifeq ($(CUDA)$(WITH_CUDA),1)
$(error CUDA=1 needs the nvcc of CUDA 12.1 or later; put it on PATH or set NVCC)
else ifeq ($(MAKELEVEL)$(WITH_CUDA),0)
$(if $(NVCC),$(info $(NVCC) is older than CUDA 12.1: building for the CPU alone))
endif
endif

ifdef WITH_CUDA
# NVIDIA's packages keep the toolkit in a folder of its own, and conda's under targets/ there. Debian's spread it over
# /usr, where the compiler, the linker and the loader look already.
CUDA_ROOT    := $(patsubst %/bin/nvcc.profile,%,$(firstword $(wildcard $(NVCC).profile $(realpath $(NVCC)).profile)))
CUDA_ROOT    := $(patsubst %/include/cuda.h,%,$(firstword \
                    $(wildcard $(CUDA_ROOT:%=%/include/cuda.h) $(CUDA_ROOT:%=%/targets/*/include/cuda.h))))
CUDA_INCLUDE := $(CUDA_ROOT:%=%/include)
CUDA_LIBDIR  := $(firstword $(wildcard $(CUDA_ROOT:%=%/lib64) $(CUDA_ROOT:%=%/lib)))

# Machine code for one generation also runs on its later minor versions, but not on a Jetson, so Arm hosts get code for
# Orin (87) and Thor (101 before CUDA 13, then 110). Any other GPU compiles the latest PTX that is not newer than itself.
# The kernels use nothing later than generation 90, so all from there on share one pass of the compiler's front end.
CUDA_JETSONS := $(if $(filter aarch64,$(shell uname -m)),87 101 110)
CUDA_ARCHS   ?= $(filter 70 75 80 90 100 120 $(CUDA_JETSONS),$(shell $(NVCC) --list-gpu-arch | sed 's/compute_//'))
cuda_ptx      = compute_$(or $(filter 7%,$1),$(if $(filter 8%,$1),80,90))
CUDA_TARGETS := $(foreach arch,$(CUDA_ARCHS),-gencode arch=$(call cuda_ptx,$(arch)),code=sm_$(arch)) \
                $(foreach ptx,$(sort $(foreach arch,$(CUDA_ARCHS),$(call cuda_ptx,$(arch)))),-gencode arch=$(ptx),code=$(ptx))

NVCCFLAGS     ?= -O3 -lineinfo
CUDA_WARNINGS := -Wno-deprecated-gpu-targets -Xcompiler -Wall,-Wextra,-Wshadow,-Wno-missing-field-initializers \
                 $(if $(filter 1,$(WERROR)),-Werror all-warnings -Xcompiler -Werror)
COMPILE_CUDA  := $(NVCC) -std=c++17 -DXMEM_CUDA $(CPPFLAGS) $(CUDA_WARNINGS) $(CUDA_TARGETS) --threads 0 \
                 -Xfatbin -compress-all -Xcompiler -fPIC $(NVCCFLAGS)
CUDA_CPPFLAGS := -DXMEM_CUDA $(addprefix -isystem ,$(CUDA_INCLUDE))

# The static runtime opens the driver only when asked, so programs start on machines without one.
CUDA_RUNTIME  := $(CUDA_LIBDIR:%=-L%) -lcudart_static -lstdc++ -ldl -lrt
CUDA_LIBS     := $(foreach folder,$(CUDA_LIBDIR),-L$(folder) -Wl,-rpath,$(folder)) \
                 -lcusolver -lcublas -lcublasLt $(filter -l%,$(CUDA_RUNTIME))
endif
