/* Dot products and norms on the host. */
#include "core/linalg/fold.h"

#include "core/cpu/kernels.h"
#include "core/cpu/run.h"
#include "core/cpu/vector.h"

enum { SHARES = 32 }; /* interleaved, so that vector instructions can take them side by side */

typedef struct {
    Fold fold;
    double scale;
    double share[SHARES];
} Folding;

/* Each case has a loop of its own, since `fold` is constant there. */
#define FOLD_CASE(fold)                                                                                     \
    case fold:                                                                                              \
        for (; i + SHARES <= count; i += SHARES)                                                            \
            for (int j = 0; j < SHARES; j++)                                                                \
                folding->share[j] = fold_step(fold, folding->share[j], a[i + j], b[i + j], folding->scale); \
        break;

#define DEFINE_FOLD(name, Real)                                                                           \
    VECTORIZED static void name(Folding *restrict folding, const Real *a, const Real *b, int64_t count) { \
        int64_t i = 0;                                                                                    \
        switch (folding->fold) {                                                                          \
            FOLD_CASE(FOLD_PRODUCTS)                                                                      \
            FOLD_CASE(FOLD_TERMS)                                                                         \
            FOLD_CASE(FOLD_MAGNITUDES)                                                                    \
            FOLD_CASE(FOLD_SQUARES)                                                                       \
            FOLD_CASE(FOLD_LARGEST)                                                                       \
        }                                                                                                 \
        for (double *share = folding->share; i < count; i++, share++)                                     \
            *share = fold_step(folding->fold, *share, a[i], b[i], folding->scale);                        \
    }

DEFINE_FOLD(fold_floats, float)
DEFINE_FOLD(fold_doubles, double)

static const void *open_part(const Operand *vectors, int64_t start, int64_t done, int64_t count,
                             RunBuffer *buffer) {
    return run_open((Run){vectors, start + done * last_stride(vectors, 1), count}, buffer);
}

static double fold_stretch(const KernelCall *call, Fold fold, double scale, Stretch stretch) {
    Folding folding = {fold, scale};
    RunBuffer buffers[2];
    for (int64_t done = 0; done < stretch.length; done += RUN) {
        int64_t count = lesser(RUN, stretch.length - done);
        const void *a = open_part(&call->operand[1], stretch.a, done, count, &buffers[0]);
        const void *b =
            fold == FOLD_PRODUCTS ? open_part(fold_partners(call), stretch.b, done, count, &buffers[1]) : a;
        BY_DTYPE(call->operand[1].dtype, fold_floats, fold_doubles, &folding, a, b, count);
    }
    double folded = 0;
    for (int64_t j = 0; j < lesser(SHARES, stretch.length); j++)
        folded = fold_join(fold, folded, folding.share[j]);
    return folded;
}

static void fold_stretches(const KernelCall *call, int64_t begin, int64_t end) {
    Fold fold = (Fold)call->parameter[0];
    for (int64_t item = begin; item < end; item++) {
        Stretch stretch = stretch_at(call, item);
        double folded = fold_stretch(call, fold, 1, stretch);
        double scale = fold_scale(fold, call->operand[1].dtype, folded);
        fold_finish(call, fold, scale, item, scale == 1 ? folded : fold_stretch(call, fold, scale, stretch));
    }
}

XStatus cpu_fold_vectors(const KernelCall *call) {
    cpu_for(call, operand_count(&call->operand[0]), lesser(last_dim(&call->operand[1], 1), FOLD_STRETCH),
            fold_stretches);
    return XM_OK;
}
