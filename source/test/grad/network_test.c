/* The gradients of xmem/network.h. */
#include "test/core/networks.h"
#include "test/grad/differences.h"

SUITE("grad/network", ON_ALL);

static XTensor *whole(XTensor *const *x) {
    return xm_einsum_many("iija,jkb,kl,lj->bi", (XTensor *[]){x[0], x[1], x[2], x[2]}, 4);
}

static XTensor *sliced(XTensor *const *x) {
    XTensor *operands[] = {x[0], x[1], x[2], x[2]};
    XEinsumPlan *plan = xm_einsum_plan("iija,jkb,kl,lj->bi", operands, 4,
                                       XM_EINSUM_OPTIONS(.steps = &(XEinsumStep){2, 3}, .step_count = 1,
                                                         .sliced = (XSlicedLabel[]){{'a'}, {'b', 2}, {'i'}},
                                                         .sliced_count = 3));
    XTensor *front = xm_einsum_run_slices(plan, operands, 4, 0, 5, NULL, NULL);
    XTensor *back = xm_einsum_run_slices(plan, operands, 4, 5, 12, NULL, NULL);
    xm_einsum_plan_free(plan);
    return xm_add(front, back);
}

static XTensor *trace(XTensor *const *x) {
    return xm_einsum_many("ii", &x[2], 1);
}

TEST(the_tape_has_its_gradients) {
    XTensor *sources[] = {spread_view(XM_SHAPE(3, 3, 4, 2), -1, 1), spread_view(XM_SHAPE(1, 4, 4), -1, 1),
                          spread_view(XM_SHAPE(4, 4), -1, 1)};
    Function *const functions[] = {whole, sliced, trace};
    for (size_t i = 0; i < COUNT_OF(functions); i++) {
        XTensor *plain = functions[i](sources);
        XTape *tape = xm_tape_begin(sources, 3);
        XTensor *recorded = functions[i](sources);
        xm_tape_end(tape);
        CHECK_AGREES(recorded, plain);
        check_gradients(functions[i], sources, 3);
    }
}
