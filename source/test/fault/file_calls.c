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

/* The result is one of the tensors. */
static XStatus through_safetensors(Scene *scene, const char *path, XMem *to, size_t result) {
    XTensor *loaded[COUNT_OF(names)] = {NULL};
    XStatus status = save_all(scene);
    if (status == XM_OK)
        status = load_from(path, names, COUNT_OF(names), to, loaded);
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (i != result)
            xm_release(loaded[i]);
    scene->result = loaded[result];
    return status;
}

static XStatus through_npy(Scene *scene, Actor actor) {
    XStatus status = xm_save_npy(path_of("sweep.npy"), T(actor));
    return status == XM_OK ? MAKES(xm_load_npy(path_of("sweep.npy"), POOL(SPARE))) : status;
}

#define INDEX put_json("sweep.json", "{'metadata':{'total_size':0},'weight_map':{'tail':'sweep'}}")

SWEEP(safetensors, 0, through_safetensors(scene, path_of("sweep"), POOL(SPARE), 3))
SWEEP(sharded, 0, through_safetensors(scene, INDEX, POOL(SPARE_PINNED), 7))
SWEEP(npy_strided, 0, through_npy(scene, TURNED))
SWEEP(npy_sparse, 0, through_npy(scene, SPARSE))
