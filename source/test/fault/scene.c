/* The tensors among which the swept calls are made. */
#include <string.h>

#include "test/fault/sweep.h"
#include "test/support/sample.h"

static XTensor *matrix_from(XMem *pool, float first) {
    float values[16];
    for (size_t i = 0; i < COUNT_OF(values); i++)
        values[i] = first + (float)i;
    XTensor *matrix = xm_from_host(pool, XM_F32, XM_SHAPE(4, 4), values);
    CHECK_MADE(matrix);
    return matrix;
}

/* Two tensors, each behind a gap of half the room. */
static void cramp(Scene *scene) {
    enum { COUNT = CRAMPED_ROOM / 2 / 4 };
    XTensor *gaps[2];
    for (int i = 0; i < 2; i++) {
        gaps[i] = xm_empty(scene->pool[CRAMPED], XM_F32, XM_SHAPE(COUNT));
        scene->tensor[ACTORS + i] = xm_empty(scene->pool[CRAMPED], XM_F32, XM_SHAPE(COUNT));
        CHECK_OK(xm_fill_uniform(scene->tensor[ACTORS + i], 0, 1, (uint64_t)i));
    }
    xm_release(gaps[0]);
    xm_release(gaps[1]);
}

static void use(XStream *stream) {
    if (stream)
        CHECK_OK(xm_stream_set_current(stream));
}

void scene_set(Scene *scene) {
    XTensor **tensor = scene->tensor;
    XMem *device = scene->pool[DEVICE];
    scene->result = NULL;
    for (size_t i = 0; i < COUNT_OF(scene->values); i++) {
        scene->values[i] = (float)(i % 3);
        scene->wrapped[i] = (float)(900 + i);
    }
    CHECK_OK(xm_pool_trim(scene->pool[SPARE]));
    CHECK_OK(xm_pool_trim(scene->pool[SPARE_PINNED]));

    use(scene->earlier);
    tensor[MATRIX] = matrix_from(device, -8);
    CHECK_OK(xm_mirror(&tensor[MATRIX], 1, scene->pool[PINNED]));
    tensor[OTHER] = matrix_from(device, 1);
    tensor[MEANS] = matrix_from(device, 200);
    tensor[SQUARES] = matrix_from(device, 300);
    tensor[SHARED] = matrix_from(device, 400);
    tensor[CLONE] = xm_clone(tensor[SHARED]);
    tensor[SPARSE] = xm_sparse(device, XM_F32, XM_SHAPE(4, 4), 3, (int64_t[]){9, 2, 15}, (float[]){1, 2, 3});
    tensor[TURNED] = xm_transpose(tensor[OTHER], 0, 1);
    tensor[LABELS] = xm_from_host(device, XM_I32, XM_SHAPE(4), (int32_t[]){3, 0, 2, 1});
    tensor[PER_ROW] = xm_from_host(device, XM_F32, XM_SHAPE(4), (float[]){1, 2, 3, 4});
    tensor[ON_PEER] = matrix_from(scene->pool[PEER], 500);
    tensor[IN_PINNED] = matrix_from(scene->pool[PINNED], 600);
    tensor[IN_PAGEABLE] = matrix_from(scene->pool[PAGEABLE], 700);
    tensor[WRAPPED] = xm_wrap(XM_CPU, XM_F32, XM_SHAPE(4, 4), NULL, scene->wrapped, NULL, NULL);
    cramp(scene);

    /* Work that is surely still pending: a write, and one into memory that has been freed. */
    CHECK_OK(xm_fill_uniform(tensor[OTHER], 1, 2, 7));
    xm_release(xm_zeros(device, XM_F32, XM_SHAPE(4, 4)));
    use(scene->current);
}

Snapshot *scene_snapshot(const Scene *scene, Snapshot *snapshot) {
    static uint8_t values[CRAMPED_ROOM];
    memset(snapshot, 0, sizeof *snapshot);
    memcpy(snapshot->values, scene->values, sizeof scene->values);
    for (size_t i = 0; i < SCENE_POOLS; i++) {
        snapshot->live_bytes[i] = live_bytes(scene->pool[i]);
        snapshot->live_blocks[i] = live_blocks(scene->pool[i]);
    }
    for (size_t i = 0; i < COUNT_OF(snapshot->tensor); i++) {
        const XTensor *tensor = i < COUNT_OF(scene->tensor) ? scene->tensor[i] : scene->result;
        if (!tensor)
            continue;
        size_t bytes = (size_t)xm_element_count(tensor) * xm_dtype_size(xm_dtype(tensor));
        CHECK(bytes <= sizeof values);
        CHECK_OK(xm_read(tensor, values, bytes));
        memcpy(snapshot->tensor[i].values, values, min_size(bytes, sizeof snapshot->tensor[i].values));
        snapshot->tensor[i].pool = xm_pool_of(tensor);
    }
    return snapshot;
}
