/* The fault sweep's calls on pools, streams, tensors and lists. */
#include "test/fault/sweep.h"
#include "test/support/sample.h"

/* ---- pools and streams ---- */

static XStatus then_free_block(XMem *pool, void *block) {
    if (!block)
        return xm_last_status();
    CHECK_OK(xm_free(pool, block));
    return XM_OK;
}

static XStatus then_free_on(XMem *pool, void *block, XStream *stream) {
    return block ? xm_free_on(pool, block, stream) : xm_last_status();
}

/* The failure may be the free's, which must then work when it is tried again. */
#define THEN(free, made) ((made) ? (free(made) == XM_OK ? XM_OK : free(made)) : xm_last_status())

static XStatus then_free_pool(XMem *pool) {
    return THEN(xm_pool_free, pool);
}

static XStatus then_free_stream(XStream *stream) {
    return THEN(xm_stream_free, stream);
}

static void do_nothing(void *unused) {
    (void)unused;
}

/* The host has no streams. */
#define ON_A_GPU(status) (scene->current ? (status) : XM_OK)

SWEEP(pool_new, 0, then_free_pool(xm_pool_new(test_device(), NULL)))
SWEEP(pool_new_pinned, 0, then_free_pool(xm_pool_new(XM_CPU, XM_POOL_OPTIONS(.kind = XM_PINNED))))
SWEEP(pool_trim, 0, xm_pool_trim(POOL(DEVICE)))
SWEEP(pool_compact, 0, xm_pool_compact(POOL(CRAMPED)))
SWEEP(alloc, 0, then_free_block(POOL(SPARE), xm_alloc(POOL(SPARE), 100)))
SWEEP(alloc_reusing, 0, then_free_block(POOL(DEVICE), xm_alloc(POOL(DEVICE), 100)))
SWEEP(alloc_pinned, 0, then_free_block(POOL(SPARE_PINNED), xm_alloc(POOL(SPARE_PINNED), 100)))
SWEEP(alloc_compacting, 0, then_free_block(POOL(CRAMPED), xm_alloc(POOL(CRAMPED), CRAMPED_ROOM)))
SWEEP(alloc_on, 0, ON_A_GPU(then_free_block(POOL(DEVICE), xm_alloc_on(POOL(DEVICE), 100, scene->current))))
SWEEP(free_on, 0, ON_A_GPU(then_free_on(POOL(DEVICE), xm_alloc(POOL(DEVICE), 100), scene->current)))
SWEEP(stream_new, 0, ON_A_GPU(then_free_stream(xm_stream_new(test_device()))))
SWEEP(stream_wrap, 0,
      ON_A_GPU(then_free_stream(xm_stream_wrap(test_device(), xm_stream_handle(scene->earlier)))))
SWEEP(stream_sync, 0, ON_A_GPU(xm_stream_sync(scene->earlier)))
SWEEP(stream_call, 0, ON_A_GPU(xm_stream_call(scene->current, do_nothing, NULL)))
SWEEP(sync_device, 0, xm_sync(test_device()))
SWEEP(sync_all, 0, xm_sync(XM_CPU))

static XStatus use_scratch(XMem *pool) {
    XScratch *scratch = xm_scratch_new(pool, KIB);
    XScratchMark mark = xm_scratch_mark(scratch);
    bool served = mark && xm_scratch_alloc(scratch, 100) && xm_scratch_alloc(scratch, 2 * KIB) &&
                  xm_scratch_rewind(scratch, mark) == XM_OK && xm_scratch_trim(scratch) == XM_OK;
    XStatus freed = THEN(xm_scratch_free, scratch);
    return served ? freed : xm_last_status();
}

SWEEP(scratch, 0, use_scratch(POOL(DEVICE)))

/* ---- tensors ---- */

static XStatus then_unlock(XTensor *tensor, bool locked) {
    if (!locked)
        return xm_last_status();
    CHECK_OK(xm_unlock(tensor));
    return XM_OK;
}

static FILE *text_file;

static FILE *open_text(void) {
    static char text[64 * KIB];
    return text_file = fmemopen(text, sizeof text, "w");
}

static XStatus close_text(XStatus status) {
    fclose(text_file);
    return status;
}

#define PRINTS(call, subject) close_text(call(subject, open_text()))

static XStatus squeeze_new_axis(Scene *scene) {
    XTensor *column = xm_unsqueeze(T(LABELS), 1);
    XStatus status = MAKES(xm_squeeze(column, 1));
    xm_release(column);
    return status;
}

static XStatus split_in_two(Scene *scene) {
    XTensor *parts[2];
    XStatus status = xm_split(T(MATRIX), 1, NULL, 2, parts);
    xm_release(parts[0]);
    scene->result = parts[1];
    return status;
}

SWEEP(empty, 0, MAKES(xm_empty(POOL(SPARE), XM_F32, XM_SHAPE(4, 0))))
SWEEP(zeros, 0, MAKES(xm_zeros(POOL(SPARE), XM_F32, SQUARE)))
SWEEP(zeros_compacting, 0, MAKES(xm_zeros(POOL(CRAMPED), XM_U8, XM_SHAPE(CRAMPED_ROOM))))
SWEEP(from_host, 0, MAKES(xm_from_host(POOL(DEVICE), XM_F32, SQUARE, scene->values)))
SWEEP(wrap, 0, MAKES(xm_wrap(XM_CPU, XM_F32, SQUARE, NULL, scene->values, NULL, NULL)))
SWEEP(sparse, 0, MAKES(xm_sparse(POOL(SPARE), XM_F32, SQUARE, 3, (int64_t[]){7, 1, 7}, scene->values)))
SWEEP(clone, 0, MAKES(xm_clone(T(MATRIX))))
SWEEP(clone_wrapped, 0, MAKES(xm_clone(T(WRAPPED))))
SWEEP(slice, 0, MAKES(xm_slice(T(MATRIX), 1, 1, 3, 1)))
SWEEP(transpose, 0, MAKES(xm_transpose(T(SPARSE), 0, 1)))
SWEEP(permute, 0, MAKES(xm_permute(T(MATRIX), 2, (int[]){1, 0})))
SWEEP(reshape, 0, MAKES(xm_reshape(T(MATRIX), XM_SHAPE(2, 8))))
SWEEP(expand, 0, MAKES(xm_expand(T(LABELS), SQUARE)))
SWEEP(select, 0, MAKES(xm_select(T(MATRIX), 1, -1)))
SWEEP(unsqueeze, 0, MAKES(xm_unsqueeze(T(MATRIX), 1)))
SWEEP(squeeze, 0, squeeze_new_axis(scene))
SWEEP(split, 0, split_in_two(scene))
SWEEP(from_column_major, 0, MAKES(xm_from_column_major(POOL(DEVICE), XM_F32, SQUARE, scene->values)))
SWEEP(contiguous, 0, MAKES(xm_contiguous(T(TURNED))))
SWEEP(to_dense, 0, MAKES(xm_to_dense(T(SPARSE))))
SWEEP(to_sparse, 0, MAKES(xm_to_sparse(T(TURNED))))
SWEEP(read, 0, xm_read(T(OTHER), scene->values, MATRIX_BYTES))
SWEEP(read_mirrored, 0, xm_read(T(MATRIX), scene->values, MATRIX_BYTES))
SWEEP(read_strided, 0, xm_read(T(TURNED), scene->values, MATRIX_BYTES))
SWEEP(read_sparse, 0, xm_read(T(SPARSE), scene->values, MATRIX_BYTES))
SWEEP(write_mirrored, WRITES(MATRIX), xm_write(T(MATRIX), scene->values, MATRIX_BYTES))
SWEEP(write_clone, WRITES(CLONE), xm_write(T(CLONE), scene->values, MATRIX_BYTES))
SWEEP(write_strided, WRITES(TURNED) | WRITES(OTHER), xm_write(T(TURNED), scene->values, MATRIX_BYTES))
SWEEP(write_sparse, 0, xm_write(T(SPARSE), scene->values, MATRIX_BYTES))
SWEEP(print, 0, PRINTS(xm_print, T(TURNED)))
SWEEP(lock, WRITES(CLONE), then_unlock(T(CLONE), xm_lock(T(CLONE), XM_WRITE)))
SWEEP(lock_strided, 0, then_unlock(T(TURNED), xm_lock_strided(T(TURNED), XM_READ, (int64_t[2]){0})))
SWEEP(lock_sparse, 0, then_unlock(T(SPARSE), xm_lock_sparse(T(SPARSE), XM_WRITE, &(XEntries){0}) == XM_OK))

SWEEP(set_name, 0, xm_set_name(T(MATRIX), "matrix"))
SWEEP(pool_report, 0, PRINTS(xm_pool_report, POOL(DEVICE)))
SWEEP(pool_dump, 0, PRINTS(xm_pool_dump, POOL(DEVICE)))

/* ---- lists ---- */

#define MIXED \
    LIST(T(MATRIX), T(CLONE), T(SPARSE), T(TURNED), T(ON_PEER), T(IN_PINNED), T(IN_PAGEABLE), T(WRAPPED)), 8

SWEEP(flush_to_device, 0, xm_flush(MIXED, POOL(SPARE)))
SWEEP(flush_to_pinned, 0, xm_flush(MIXED, POOL(SPARE_PINNED)))
SWEEP(flush_to_pageable, 0, xm_flush(MIXED, POOL(PAGEABLE)))
SWEEP(flush_to_mirror, 0, xm_flush(MIXED, POOL(PINNED)))
SWEEP(prefetch_to_device, 0, xm_prefetch(MIXED, POOL(SPARE)))
SWEEP(prefetch_to_pinned, 0, xm_prefetch(MIXED, POOL(SPARE_PINNED)))
SWEEP(mirror, 0, xm_mirror(LIST(T(MATRIX), T(SPARSE), T(TURNED), T(IN_PAGEABLE)), 4, POOL(SPARE_PINNED)))
SWEEP(unmirror, 0, xm_unmirror(MIXED))
SWEEP(mirror_address, 0, xm_mirror_address(T(MATRIX)) ? XM_OK : xm_last_status())
SWEEP(pack, 0, MAKES(xm_pack(LIST(T(MATRIX), T(CLONE), T(TURNED)), 3)))
SWEEP(copy_many_up, WRITES(CLONE) | WRITES(TURNED) | WRITES(OTHER) | WRITES(MEANS),
      xm_copy_many(LIST(T(CLONE), T(TURNED), T(MEANS)), LIST(T(IN_PINNED), T(IN_PAGEABLE), T(SPARSE)), 3))
SWEEP(copy_many_down, WRITES(IN_PINNED) | WRITES(IN_PAGEABLE) | WRITES(ON_PEER),
      xm_copy_many(LIST(T(IN_PINNED), T(IN_PAGEABLE), T(ON_PEER)), LIST(T(TURNED), T(OTHER), T(MATRIX)), 3))
