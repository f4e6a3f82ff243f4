/* The headers of a formula's kernel, built into the library as they are. So NVRTC compiles the same
 * arithmetic as nvcc has. The Makefile reads the list below, to remake this when one of them changes. */
#include "core/eval/cuda/source.h"

// clang-format off
/* X(symbol, folder, name) */
#define FILES(X)                                           \
    X(dtype, "include/", "xmem/dtype.h")                   \
    X(portable, "source/", "base/portable.h")              \
    X(minifloat, "source/", "base/minifloat.h")            \
    X(scalar, "source/", "tensor/scalar.h")                \
    X(each_wide, "source/", "core/each_wide.inc")          \
    X(one_wide, "source/", "core/one_wide.inc")            \
    X(wide, "source/", "core/wide.h")                      \
    X(conversions, "source/", "core/wide.inc")             \
    X(arithmetic, "source/", "core/map/arithmetic.h")      \
    X(formulas, "source/", "core/map/arithmetic.inc")      \
    X(divisor, "source/", "core/cuda/divisor.h")           \
    X(early, "source/", "device/cuda/cuda_early.cuh")      \
    X(standard, "source/", "core/eval/cuda/standard.cuh")  \
    X(way, "source/", "core/eval/cuda/way.h")              \
    X(kernel, "source/", "core/eval/cuda/kernel.cuh")

#define STANDARD_HEADERS(X) X("math.h") X("stdbool.h") X("stddef.h") X("stdint.h") X("string.h")
// clang-format on

#define EMBED(symbol, folder, name)                                                                       \
    __asm__(".pushsection .rodata\n" #symbol "_text: .incbin \"" folder name "\"\n.byte 0\n.popsection"); \
    extern const char symbol##_text[] __attribute__((visibility("hidden")));
FILES(EMBED)

#define FILE_NAME(symbol, folder, name) name,
#define FILE_TEXT(symbol, folder, name) symbol##_text,
#define STANDARD_NAME(name) name,
#define STANDARD_TEXT(name) standard_text,
static const char *const names[] = {FILES(FILE_NAME) STANDARD_HEADERS(STANDARD_NAME)};
static const char *const texts[] = {FILES(FILE_TEXT) STANDARD_HEADERS(STANDARD_TEXT)};

const Headers kernel_headers = {COUNT_OF(names), names, texts};
