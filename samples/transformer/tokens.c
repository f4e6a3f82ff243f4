#include "tokens.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

#include "complain.h"
#include "seed.h"

/* ---- reading ---- */

/* Without opening it: a pipe would wait for its writer. */
static bool is_regular(const char *path, int64_t *size) {
    struct stat facts;
    if (stat(path, &facts) != 0)
        return complain("%s: %s", path, strerror(errno));
    *size = facts.st_size;
    return S_ISREG(facts.st_mode) || complain("%s is not a regular file", path);
}

bool tokens_are_ids(const char *path) {
    XFile *file = xm_file_open(path);
    XFileEntry first;
    bool is_npy = xm_file_count(file) == 1 && xm_file_entry(file, 0, &first) == XM_OK && !*first.name;
    xm_file_close(file);
    const char *ending = strrchr(path, '.');
    return is_npy || (ending && strcmp(ending, ".npy") == 0);
}

static XTensor *load_bytes(const char *path) {
    int64_t size = 0;
    if (!is_regular(path, &size))
        return NULL;
    XTensor *tokens = xm_empty(xm_pool(XM_CPU), XM_U8, XM_SHAPE(size));
    void *bytes = xm_lock(tokens, XM_WRITE);
    if (!made(bytes))
        return NULL;
    FILE *file = fopen(path, "rb");
    bool whole = file && fread(bytes, 1, (size_t)size, file) == (size_t)size;
    if (!whole)
        complain("%s: %s", path, file && feof(file) ? "it has become shorter" : strerror(errno));
    if (file)
        fclose(file);
    return ok(xm_unlock(tokens)) && whole ? tokens : NULL;
}

/* An array of several axes is read row by row. */
static XTensor *load_ids(const char *path) {
    XTensor *array = xm_load_npy(path, xm_pool(XM_CPU));
    if (!made(array))
        return NULL;
    XDType dtype = xm_dtype(array);
    if (dtype < XM_I8 || dtype > XM_U64) {
        complain("%s holds %s, but tokens are integers", path, xm_dtype_name(dtype));
        return NULL;
    }
    XTensor *tokens = xm_reshape(xm_contiguous(array), XM_SHAPE(xm_element_count(array)));
    return made(tokens) ? tokens : NULL;
}

static bool is_known(const char *path, const XTensor *token, int64_t vocabulary) {
    double id = 0;
    return ok(xm_read(xm_cast(token, XM_F64), &id, sizeof id)) &&
           ((id >= 0 && id < (double)vocabulary) ||
            complain("%s has the token %.0f, but the model's are 0 to %" PRId64, path, id, vocabulary - 1));
}

XTensor *tokens_load(const char *path, int64_t vocabulary, int64_t least) {
    XScope scope = xm_scope_begin();
    XTensor *tokens = tokens_are_ids(path) ? load_ids(path) : load_bytes(path);
    int64_t count = xm_element_count(tokens);
    bool fit = tokens &&
               (count >= least ||
                complain("%s has %" PRId64 " tokens, and it takes at least %" PRId64, path, count, least)) &&
               is_known(path, xm_min(tokens, XM_ALL_AXES), vocabulary) &&
               is_known(path, xm_max(tokens, XM_ALL_AXES), vocabulary);
    tokens = fit ? xm_keep(tokens) : NULL;
    xm_scope_end(scope);
    return tokens;
}

/* ---- windows ---- */

static XTensor *windows_at(const XTensor *tokens, XTensor *starts, int64_t length, XMem *pool) {
    XScope scope = xm_scope_begin();
    XTensor *offsets = xm_range(xm_pool(XM_CPU), XM_I64, 0, (double)length, 1);
    XTensor *inputs = xm_add(xm_unsqueeze(starts, 1), offsets);
    XTensor *places = xm_stack((XTensor *[]){[INPUTS] = inputs, [LABELS] = xm_affine(inputs, 1, 1)}, 2, 0);
    XTensor *windows = xm_keep(xm_cast(xm_gather(tokens, 0, places), XM_I64));
    xm_scope_end(scope);
    return xm_flush(&windows, 1, pool) == XM_OK ? windows : NULL;
}

XTensor *tokens_draw(const XTensor *tokens, uint64_t seed, uint64_t first, int64_t rows, int64_t length,
                     XMem *pool) {
    XTensor *starts = xm_empty(xm_pool(XM_CPU), XM_I64, XM_SHAPE(rows));
    uint64_t *start = xm_lock(starts, XM_WRITE);
    if (!start)
        return NULL;
    uint64_t choices = (uint64_t)(xm_element_count(tokens) - length);
    for (int64_t row = 0; row < rows; row++)
        start[row] = seed_at(seed, first + (uint64_t)row) % choices;
    return xm_unlock(starts) == XM_OK ? windows_at(tokens, starts, length, pool) : NULL;
}

XTensor *tokens_cut(const XTensor *tokens, int64_t start, int64_t rows, int64_t length, XMem *pool) {
    double stop = (double)(start + rows * length);
    return windows_at(tokens, xm_range(xm_pool(XM_CPU), XM_I64, (double)start, stop, (double)length), length,
                      pool);
}
