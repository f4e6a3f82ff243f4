/* Tensors of random bytes that remember what they should hold, and other things that many suites need. */
#ifndef XMEM_TEST_SUPPORT_SAMPLE_H
#define XMEM_TEST_SUPPORT_SAMPLE_H

#include "test/harness.h"

/* A pool's step unless its options name another. */
#define STEP ((size_t)256)

typedef struct {
    XTensor *tensor;
    uint8_t *values;
    size_t bytes;
} Sample;

Sample sample_of(XMem *pool, XDType dtype, XShape shape);

/* A u8 vector. */
Sample sample_new(XMem *pool, size_t bytes);

/* By xm_clone, with its own record of the values. */
Sample sample_clone(const Sample *sample);

/* Gives it other random bytes, by xm_write. */
void sample_rewrite(const Sample *sample);

#define CHECK_SAMPLE(sample) CHECK_HOLDS((sample).tensor, (sample).values, (sample).bytes)

/* Samples side by side with the array that the calls on lists take. */
typedef struct {
    Sample *samples;
    XTensor **tensors;
    size_t count;
    size_t bytes;       /* of data */
    size_t whole_steps; /* the same, with each member rounded up to STEP */
} List;

List samples_with_room(size_t count);
void samples_add(List *list, Sample sample);

/* u8 vectors of random sizes from `least` to `most` bytes. */
List samples_new(XMem *pool, size_t count, size_t least, size_t most);

/* The same, out of address order and with other blocks between them. */
List samples_scattered(XMem *pool, size_t count, size_t least, size_t most);

void samples_rewrite(const List *list);
void samples_release(const List *list);

/* That all members lie in the pool and hold their values. */
#define CHECK_LIST(list, pool) check_list(SITE(#list), &(list), pool)
void check_list(Site site, const List *list, const XMem *pool);

/* That they follow each other in one block, each aligned to the step. */
#define CHECK_PACKED(list, step) check_packed(SITE(#list), &(list), step)
void check_packed(Site site, const List *list, size_t step);

/* ---- pools ---- */

static inline size_t live_bytes(const XMem *pool) {
    return xm_pool_stat(pool, XM_LIVE_BYTES);
}

static inline size_t live_blocks(const XMem *pool) {
    return xm_pool_stat(pool, XM_LIVE_BLOCKS);
}

static inline size_t reserved_bytes(const XMem *pool) {
    return xm_pool_stat(pool, XM_RESERVED_BYTES);
}

/* For a test of what only pages can do: skips it where pools grow by segments, as under `ulimit -v`. */
void skip_without_ranges(void);

/* The test's four pools by number. */
enum { PAGEABLE, PINNED, DEVICE, PEER, PLACES };
XMem *pool_at(size_t place);
const char *place_name(size_t place);

/* Calls body for each ordered pair of distinct pools among the four, in a scope of its own. */
void for_each_direction(void (*body)(XMem *from, XMem *to));

/* ---- traffic ---- */

enum { DIRECTIONS = XM_HOST_TO_HOST + 1 };

typedef struct {
    uint64_t bytes[DIRECTIONS], transfers[DIRECTIONS];
    uint64_t all_bytes;
} Traffic;

Traffic traffic_now(void);
Traffic traffic_since(Traffic before);
XDirection direction_between(const XMem *from, const XMem *to);

/* ---- tensors ---- */

/* Every dtype of one lane, and some of many. */
enum { SAMPLE_DTYPES = 22 };
extern const XDType sample_dtypes[SAMPLE_DTYPES];

size_t shape_count(XShape shape);

#define CHECK_SHAPE(tensor, shape) check_shape(SITE(#tensor), tensor, shape)
void check_shape(Site site, const XTensor *tensor, XShape expected);

/* i32 elements 0, 1, 2 and so on. */
XTensor *counting_tensor(XMem *pool, XShape shape);

/* That an i32 tensor holds these values. */
#define CHECK_I32(tensor, ...) \
    CHECK_HOLDS(tensor, ((const int32_t[]){__VA_ARGS__}), sizeof((const int32_t[]){__VA_ARGS__}))

/* Where a row-major tensor lies now, on its own device. */
uintptr_t address_of(XTensor *tensor);

/* Lists of one. */
XStatus flush_one(XTensor *tensor, XMem *to);
XStatus copy_one(XTensor *dst, XTensor *src);

/* Gives a sample other random bytes through work that is queued, behind slow work, on the current stream. */
void sample_rewrite_slowly(const Sample *sample);

#endif
