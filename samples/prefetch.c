/* Streams batches to the GPU, so that the next one travels while this one is computed on. Without a GPU they
 * go to a second host pool, by the same code. */
#include <stdlib.h>
#include <xmem.h>

enum { STEPS = 50, ROWS = 1024, COLUMNS = 256 };

static int fail(const char *message) {
    fprintf(stderr, "prefetch: %s\n", message);
    return EXIT_FAILURE;
}

/* Stands for a data loader. It fills pinned memory in place, and sends that on its way. */
static XTensor *load_batch(int step, XMem *pinned, XMem *compute) {
    XTensor *batch = xm_empty(pinned, XM_I32, XM_SHAPE(ROWS, COLUMNS));
    int32_t *values = xm_lock(batch, XM_WRITE);
    if (!values)
        return NULL;
    for (int i = 0; i < ROWS * COLUMNS; i++)
        values[i] = step + i % COLUMNS;
    return xm_unlock(batch) == XM_OK && xm_prefetch(&batch, 1, compute) == XM_OK ? batch : NULL;
}

/* Nothing here waits for the GPU, so the host is free to fill the next batch too. */
static XStatus sum_squares(XTensor *totals, XMem *pinned, XMem *compute) {
    XStatus status = XM_OK;
    XTensor *batch = load_batch(0, pinned, compute);
    for (int step = 0; step < STEPS && status == XM_OK; step++) {
        XTensor *next = step + 1 < STEPS ? load_batch(step + 1, pinned, compute) : NULL;

        XScope temporaries = xm_scope_begin();
        status = xm_add_into(totals, totals, xm_sum(xm_square(batch), XM_AXIS(0)));
        xm_scope_end(temporaries);

        xm_release(batch);
        batch = next;
    }
    return status;
}

static bool are_right(const int64_t *totals) {
    for (int64_t column = 0; column < COLUMNS; column++) {
        int64_t expected = 0;
        for (int step = 0; step < STEPS; step++)
            expected += ROWS * (step + column) * (step + column);
        if (totals[column] != expected)
            return false;
    }
    return true;
}

int main(void) {
    bool on_gpu = xm_gpu_count() > 0;
    XMem *pinned = xm_pool_new(XM_CPU, XM_POOL_OPTIONS(.kind = XM_PINNED));
    XMem *compute = xm_pool(on_gpu ? 0 : XM_CPU);
    int64_t result[COLUMNS];

    XScope scope = xm_scope_begin(); /* it takes whatever a failure leaves behind */
    XTensor *totals = xm_zeros(compute, XM_I64, XM_SHAPE(COLUMNS));
    XStatus status = sum_squares(totals, pinned, compute);
    if (status == XM_OK)
        status = xm_read(totals, result, sizeof result);
    xm_scope_end(scope);

    if (status != XM_OK || xm_pool_free(pinned) != XM_OK)
        return fail(xm_last_error());
    if (!are_right(result))
        return fail("a sum is wrong");
    printf("The sums of %d batches are right, on %s.\n", STEPS, on_gpu ? "the GPU" : "the CPU");
    return EXIT_SUCCESS;
}
