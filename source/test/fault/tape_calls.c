/* The fault sweep's gradients. */
#include "test/fault/sweep.h"

typedef XTensor *Forward(Scene *scene);

/* Of the sum of the result, for OTHER. It is added to `given`, unless that is NULL. */
static XStatus differentiate(Scene *scene, Forward *forward, XTensor *given) {
    XScope scope = xm_scope_begin();
    XTensor *gradients[] = {NULL, given};
    XTape *tape = xm_tape_begin(LIST(T(TURNED), T(OTHER)), 2);
    XStatus status = xm_backward(tape, xm_sum(forward(scene), XM_ALL_AXES), gradients);
    if (status == XM_OK)
        scene->result = xm_keep(gradients[0]);
    xm_scope_end(scope);
    return status;
}

static XTensor *network(Scene *scene) {
    XTensor *hidden = xm_gelu(xm_matmul(T(SPARSE), xm_gather(T(OTHER), 0, T(LABELS))));
    return xm_cross_entropy(xm_matmul(xm_add(hidden, hidden), T(TURNED)), T(LABELS));
}

static XTensor *picks(Scene *scene) {
    XTensor *best = xm_top_k(xm_einsum("ii,ij->ij", T(OTHER), T(MATRIX)), 0, 2, XM_FALLING, NULL);
    return xm_max(xm_concatenate(LIST(best, T(TURNED)), 2, 0), XM_AXIS(1));
}

static XTensor *through_csr(Scene *scene) {
    XCsr csr;
    xm_to_csr(xm_to_sparse(T(TURNED)), &csr);
    return xm_matmul(xm_from_csr(csr, 4), T(MATRIX));
}

static XTensor *square(Scene *scene) {
    return xm_square(T(OTHER));
}

static XTensor *fused(Scene *scene) {
    return xm_eval("a * tanh(b) + c", LIST(T(TURNED), xm_select(T(OTHER), 0, 1), T(OTHER)), 3);
}

static XTensor *contracted(Scene *scene) {
    return xm_einsum_many("ij,jk,kk,lm->i", LIST(T(TURNED), T(MATRIX), T(OTHER), T(OTHER)), 4);
}

static XTensor *squashed(XTensor *const *x, const void *unused) {
    (void)unused;
    return xm_tanh(xm_matmul(x[0], x[1]));
}

static XTensor *recomputed(Scene *scene) {
    return xm_square(xm_recompute(squashed, LIST(T(OTHER), T(MATRIX)), 2, scene, sizeof *scene));
}

static XTensor *own_forward(XTensor *const *x, const void *unused, XTensor **saved) {
    (void)unused;
    return saved[0] = xm_exp(*x);
}

static XStatus own_backward(XTensor *gradient, XTensor *const *saved, const void *unused,
                            XTensor **gradients) {
    (void)unused;
    *gradients = xm_multiply(gradient, saved[0]);
    return XM_OK;
}

static XTensor *own(Scene *scene) {
    return xm_apply((XOperation){"exp", own_forward, own_backward}, &T(TURNED), 1, NULL, 0);
}

static XStatus keep_gradient(size_t source, XTensor *gradient, void *scene) {
    (void)source;
    ((Scene *)scene)->result = xm_keep(xm_keep(gradient));
    return XM_OK;
}

static XStatus differentiate_each(Scene *scene) {
    XScope scope = xm_scope_begin();
    XTape *tape = xm_tape_begin(&T(OTHER), 1);
    XStatus status = xm_backward_each(tape, xm_sum(T(TURNED), XM_ALL_AXES), keep_gradient, scene);
    xm_scope_end(scope);
    return status;
}

SWEEP(backward_each, 0, differentiate_each(scene))
SWEEP(backward_recomputed, 0, differentiate(scene, recomputed, NULL))
SWEEP(backward_fused, 0, differentiate(scene, fused, NULL))
SWEEP(backward_contracted, 0, differentiate(scene, contracted, NULL))
SWEEP(backward_own, 0, differentiate(scene, own, NULL))
SWEEP(backward_from, 0, xm_backward_from(xm_tape_begin(&T(OTHER), 1), T(TURNED), T(MATRIX), &scene->result))
SWEEP(backward_network, 0, differentiate(scene, network, NULL))
SWEEP(backward_picks, 0, differentiate(scene, picks, NULL))
SWEEP(backward_csr, 0, differentiate(scene, through_csr, NULL))
SWEEP(backward_adding, WRITES(MEANS), differentiate(scene, square, T(MEANS)))
SWEEP(stop_gradient, 0, MAKES(xm_stop_gradient(T(OTHER))))
