/* The fault sweep's calls on files. */
#include "test/fault/sweep.h"
#include "test/support/folder.h"

static const char *const names[] = {"matrix", "other", "turned", "sparse", "peer", "pinned", "head", "tail"};

static XStatus save_all(Scene *scene) {
    XTensor *head = xm_slice(T(MEANS), 0, 0, 2, 1);
    XTensor *tail = xm_slice(T(MEANS), 0, 1, 3, 1);
    XStatus status = xm_save_safetensors(
        path_of("sweep"), names,
        LIST(T(MATRIX), T(OTHER), T(TURNED), T(SPARSE), T(ON_PEER), T(IN_PINNED), head, tail),
        COUNT_OF(names), NAMES("key", "value", NULL));
    xm_release(head);
    xm_release(tail);
    return status;
}

/* The result is the sparse one. */
static XStatus through_safetensors(Scene *scene) {
    XTensor *loaded[COUNT_OF(names)] = {NULL};
    XStatus status = save_all(scene);
    if (status == XM_OK)
        status = load_from(path_of("sweep"), names, COUNT_OF(names), POOL(SPARE), loaded);
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (xm_is_sparse(loaded[i]))
            scene->result = loaded[i];
        else
            xm_release(loaded[i]);
    }
    return status;
}

static XStatus load_sharded(Scene *scene) {
    put_safetensors("shard", "{'a':{'dtype':'F32','shape':[1],'data_offsets':[0,4]}}", "data", 4);
    const char *index = put_json("index", "{'metadata':{'total_size':4},'weight_map':{'a':'shard'}}");
    return MAKES(load_one(index, "a", POOL(SPARE_PINNED)));
}

static XStatus through_npy(Scene *scene) {
    XStatus status = xm_save_npy(path_of("sweep"), T(SPARSE));
    return status == XM_OK ? MAKES(xm_load_npy(path_of("sweep"), POOL(SPARE))) : status;
}

/* Without the pinned memory of the last, each has to pin its own. */
static XStatus save_in_background(Scene *scene) {
    XTensor *column = xm_slice(T(MEANS), 1, 0, 1, 1);
    XSave *save = xm_save_begin(
        path_of("sweep"), names,
        LIST(T(MATRIX), T(OTHER), T(TURNED), T(SPARSE), T(ON_PEER), T(IN_PINNED), T(WRAPPED), column),
        COUNT_OF(names), (XSaveOptions){NAMES("key", "value", NULL)});
    xm_release(column);
    XStatus status = xm_save_end(save);
    XStatus trimmed = xm_save_trim();
    if (status != XM_OK || trimmed != XM_OK)
        return xm_last_status();
    return MAKES(load_one(path_of("sweep"), "turned", POOL(SPARE)));
}

SWEEP(background, 0, save_in_background(scene))
SWEEP(safetensors, 0, through_safetensors(scene))
SWEEP(sharded, 0, load_sharded(scene))
SWEEP(bytes, 0, xm_save_bytes(path_of("sweep"), "text", 4))
SWEEP(npy, 0, through_npy(scene))
