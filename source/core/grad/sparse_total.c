#include "core/grad/sparse_total.h"

#include "core/map/map.h"
#include "core/map/rules.h"
#include "core/sparse/arrange.h"
#include "core/temporaries.h"
#include "flush/flush.h"

/* Passes on NULL. */
static const XTensor *as_dtype(const XTensor *sparse, XDType dtype, Temporaries *made) {
    return !sparse || sparse->dtype == dtype
               ? sparse
               : temporaries_keep(made, map_new(&(Map){FORMULA_COPY, {sparse}, .dtype = dtype}));
}

static XTensor *sum_with(const XTensor *earlier, const XTensor *term, Temporaries *made) {
    XDType wide = with_scalar(term->dtype, scalar_wide(dtype_scalar(term->dtype)));
    earlier = as_dtype(earlier, wide, made);
    term = earlier ? as_dtype(term, wide, made) : NULL;
    return term ? map_new(&(Map){FORMULA_ADD, {earlier, term}}) : NULL;
}

XStatus sparse_total_add(Total *total, const XTensor *gradient, const Layout *order, XMem *pool) {
    Temporaries made = {0};
    const XTensor *ordered = temporaries_keep(&made, sparse_laid_out(gradient, order, pool));
    XTensor *sum = ordered ? tensor_whole(ordered) : NULL;
    if (sum && total->sparse)
        sum = sum_with(total->sparse, temporaries_keep(&made, sum), &made);
    if (sum) {
        xm_release(total->sparse);
        total->sparse = sum;
    }
    temporaries_release(&made);
    return sum ? XM_OK : noted_cause()->status;
}

XTensor *sparse_total_result(const Value *value, const Layout *layout, XMem *pool) {
    if (!value->total.sparse)
        return tensor_new_sparse(pool, value->dtype, layout->rank, layout->dim, 0);
    Temporaries made = {0};
    const XTensor *rounded = as_dtype(value->total.sparse, value->dtype, &made);
    const XTensor *ordered = rounded ? temporaries_keep(&made, sparse_laid_out(rounded, layout, pool)) : NULL;
    XTensor *result = ordered ? flushed_to(tensor_clone(ordered), pool) : NULL;
    temporaries_release(&made);
    return result;
}
