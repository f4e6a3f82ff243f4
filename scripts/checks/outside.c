/* A program from outside the project, valid as C and as C++. It uses the macros whose forms differ between
 * the two, and a product and a file, which need the libraries behind xmem. */
#include <stdio.h>
#include <xmem.h>

static int failed(void) {
    fprintf(stderr, "%s\n", xm_last_error());
    return 1;
}

static XTensor *through_a_file(XTensor *tensor, XMem *to) {
    const char *path = "outside.safetensors";
    const char *name = "result";
    XTensor *loaded = NULL;
    XFile *file = xm_save_safetensors(path, &name, &tensor, 1, NULL) == XM_OK ? xm_file_open(path) : NULL;
    XStatus status = xm_file_load(file, &name, 1, to, &loaded);
    xm_file_close(file);
    return status == XM_OK ? loaded : NULL;
}

int main(void) {
    const float values[] = {1, 2, 3, 4};
    const float addend = 10;
    const float expected[] = {17, 20, 25, 32};
    float result[4];
    int rows = 2; /* neither a constant nor an int64_t */

    XMem *host = xm_pool_new(XM_CPU, XM_POOL_OPTIONS(.kind = XM_PINNED, .step = 64));
    XScope scope = xm_scope_begin();
    XTensor *operands[] = {xm_from_host(host, XM_F32, XM_SHAPE(rows, 2), values),
                           xm_from_host(host, XM_F32, XM_SCALAR, &addend)};
    if (xm_flush(operands, 2, xm_pool(xm_gpu_count() > 0 ? 0 : XM_CPU)) != XM_OK ||
        xm_read(through_a_file(xm_add(xm_matmul(operands[0], operands[0]), operands[1]), host), result,
                sizeof result) != XM_OK)
        return failed();
    xm_scope_end(scope);
    if (xm_pool_free(host) != XM_OK)
        return failed();

    for (int i = 0; i < 4; i++) {
        if (result[i] != expected[i]) {
            fprintf(stderr, "element %d is %g, not %g\n", i, result[i], expected[i]);
            return 1;
        }
    }
    return 0;
}
