/* A program that uses pools, tensors and flush, and so needs no library behind xmem. It leaves one tensor
 * alive for XMEM_LEAKS to find. */
#include <stdio.h>
#include <xmem.h>

/* LeakSanitizer finds it here, and so does not report it too. */
static XTensor *volatile left_alive;

static XStatus write_one(XTensor *tensor, float value) {
    float *data = xm_lock(tensor, XM_WRITE);
    if (!data)
        return xm_last_status();
    data[0] = value;
    return xm_unlock(tensor);
}

int main(void) {
    const float values[] = {1, 2, 3, 4, 5, 6};
    const float expected[] = {7, 4};
    float column[2] = {0};

    XMem *from = xm_pool_new(XM_CPU, NULL);
    XScope scope = xm_scope_begin();
    XTensor *batch[] = {xm_zeros(from, XM_F32, XM_SHAPE(2, 3)),
                        xm_sparse(from, XM_F32, XM_SHAPE(2, 3), 2, (int64_t[]){0, 5}, values)};
    XStatus status = xm_write(batch[0], values, sizeof values);
    if (status == XM_OK)
        status = xm_flush(batch, 2, xm_pool(XM_CPU));
    XTensor *clone = xm_clone(batch[0]);
    if (status == XM_OK)
        status = write_one(clone, expected[0]);
    if (status == XM_OK)
        status = xm_read(xm_select(xm_transpose(clone, 0, 1), 0, 0), column, sizeof column);
    xm_scope_end(scope);
    left_alive = xm_empty(xm_pool(XM_CPU), XM_U8, XM_SHAPE(1));
    if (status != XM_OK || !left_alive || xm_pool_free(from) != XM_OK) {
        fprintf(stderr, "%s\n", xm_last_error());
        return 1;
    }
    return column[0] != expected[0] || column[1] != expected[1];
}
