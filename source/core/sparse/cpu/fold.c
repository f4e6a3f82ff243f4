/* Reducing the rows of a sparse matrix. */
#include "core/sparse/fold.h"

#include "core/cpu/kernels.h"

__attribute__((flatten)) static void numbers_part(const KernelCall *restrict call, int64_t begin,
                                                  int64_t end) {
    Folding folding = folding_of(call);
    for (int64_t number = begin; number < end; number++)
        fold_number(call, &folding, number);
}

XStatus cpu_fold_entries(const KernelCall *call) {
    enum { ADDITIONS_FOR_AN_ENTRY = 4 };
    int64_t rows = last_dim(&call->operand[1], 2);
    cpu_for(call, rows * folding_of(call).form.parts,
            ADDITIONS_FOR_AN_ENTRY * (call->operand[1].entries / rows + 2), numbers_part);
    return XM_OK;
}
