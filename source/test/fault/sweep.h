/* The fault sweep. Each public call is made again and again, each time in a new scene and with another of its
 * steps failing. One SWEEP line adds a call: what it should do is learnt from a run without faults. */
#ifndef XMEM_TEST_FAULT_SWEEP_H
#define XMEM_TEST_FAULT_SWEEP_H

#include "test/harness.h"

typedef enum {
    /* f32[4, 4] on the device under test, where nothing else is said. Another stream has written them. */
    MATRIX, /* with a mirror */
    OTHER,
    MEANS,
    SQUARES,
    SHARED,
    CLONE, /* of SHARED */
    SPARSE,
    TURNED,  /* a transposed view of OTHER */
    LABELS,  /* i32[4] */
    PER_ROW, /* f32[4] */
    ON_PEER,
    IN_PINNED,
    IN_PAGEABLE,
    WRAPPED, /* the caller's own host memory */
    ACTORS
} Actor;

/* The first four are the places of sample.h. SPARE, on the device, and SPARE_PINNED hold nothing, not even a
 * cache. CRAMPED has room for CRAMPED_ROOM bytes, but only once it has been compacted. */
enum { SPARE = 4, SPARE_PINNED, CRAMPED, SCENE_POOLS };
enum { MATRIX_BYTES = 64, CRAMPED_ROOM = 32768 };

typedef struct {
    XMem *pool[SCENE_POOLS];
    XTensor *tensor[ACTORS + 2]; /* and CRAMPED's two */
    XStream *earlier, *current;  /* NULL on the host */
    float values[16];            /* the caller's buffer, to read or to write */
    float wrapped[16];
    XTensor *result;
} Scene;

typedef struct Call {
    const char *name;
    XStatus (*make)(Scene *scene);
    /* A bit for each Actor that it writes in place. A fault of the device may leave those partly written, and
     * any fault may leave them parted from their clones and mirrors. */
    unsigned writes;
    struct Call *next;
} Call;

void sweep_register(Call *call);

/* `status` is an expression over `scene`. It makes a call, and gives back all that it got but
 * `scene->result`. */
#define SWEEP(name, writes, status)                                  \
    static XStatus make_##name(Scene *scene) {                       \
        (void)scene;                                                 \
        return status;                                               \
    }                                                                \
    __attribute__((constructor)) static void register_##name(void) { \
        static Call call = {#name, make_##name, writes, NULL};       \
        sweep_register(&call);                                       \
    }

#define T(actor) (scene->tensor[actor])
#define POOL(place) (scene->pool[place])
#define LIST(...) ((XTensor *[]){__VA_ARGS__})
#define WRITES(actor) (1U << (actor))
#define SQUARE XM_SHAPE(4, 4)

/* The status of a call that makes a tensor, which is then compared too. */
#define MAKES(call) ((scene->result = (call)) ? XM_OK : xm_last_status())

/* ---- scene.c ---- */

/* Fills the scene, whose pools and streams are set, with the same tensors each time. They are the scope's. */
void scene_set(Scene *scene);

/* All that can be seen of a scene. */
typedef struct {
    size_t live_bytes[SCENE_POOLS], live_blocks[SCENE_POOLS];
    struct {
        const XMem *pool;
        uint8_t values[512]; /* the first so many */
    } tensor[ACTORS + 3];
    float values[16];
} Snapshot;

Snapshot *scene_snapshot(const Scene *scene, Snapshot *snapshot);

#endif
