/* Operations by labels. */
#include "xmem/einsum.h"

#include "core/call.h"
#include "core/check.h"
#include "core/dense.h"
#include "core/einsum/backward.h"
#include "core/einsum/contract.h"
#include "core/linalg/multiply.h"

static XStatus check_factors(const XTensor *a, const XTensor *b) {
    if (!can_multiply(a->dtype))
        return fail_pair(XM_ERR_UNSUPPORTED, "it takes f16, bf16, f32, f64, c64 or c128", a, b);
    return XM_OK;
}

static XTensor *einsum(const char *text, const XTensor *a, const XTensor *b) {
    Spec spec;
    TRY_OR_NULL(spec_parse(&spec, SUMS_LABELS, text, a, b));
    TRY_OR_NULL(check_factors(a, b));
    return spec_contract(&spec, result_pool(a));
}

XTensor *xm_einsum(const char *spec, const XTensor *a, const XTensor *b) {
    MAKE_DENSE(a);
    MAKE_DENSE(b);
    if (!LIVE(a) || !LIVE(b))
        return MISSING_RESULT();
    return DELIVER(RECORD(einsum(spec, a, b), einsum_backward, FACTORS(a, b), .text = spec));
}

static XTensor *add_by_labels(const char *text, const XTensor *a, const XTensor *b) {
    Spec spec;
    TRY_OR_NULL(spec_parse(&spec, KEEPS_LABELS, text, a, b));
    return spec_combine(&spec, FORMULA_ADD);
}

XTensor *xm_add_by_labels(const char *spec, const XTensor *a, const XTensor *b) {
    MAKE_DENSE(a);
    MAKE_DENSE(b);
    if (!LIVE(a) || !LIVE(b))
        return MISSING_RESULT();
    return DELIVER(RECORD(add_by_labels(spec, a, b), add_by_labels_backward, {a, b}, .text = spec));
}
