/* The test harness, over CUnit. A test file names its suite and writes its tests; nothing else lists them:
 *
 *     SUITE("tensor/view", ON_ALL);
 *
 *     TEST(a_slice_has_its_own_shape) {
 *         XTensor *slice = xm_slice(xm_zeros(test_pool(), XM_F32, XM_SHAPE(9)), 0, 2, 5, 1);
 *         CHECK_MADE(slice);
 *         CHECK_EQUAL(xm_element_count(slice), 3);
 *     }
 *
 * Each test runs inside a scope, on the default streams, with its own seed. Afterwards it fails if it has
 * made no check, if anything still lives in a pool, or if the simulated device has seen a fault. */
#ifndef XMEM_TEST_HARNESS_H
#define XMEM_TEST_HARNESS_H

#include <stdbool.h>
#include <stdint.h>

#include "base/size.h"
#include "xmem.h"

/* ---- suites and tests ---- */

enum {
    ON_CPU = 1,
    ON_SIM = 2,
    ON_GPU = 4,
    ON_DEVICES = ON_SIM | ON_GPU,
    ON_ALL = ON_CPU | ON_DEVICES,
    HEAVY = 8,  /* takes gibibytes or seconds, so --quick leaves it out */
    FRESH = 16, /* runs in a process of its own, in which the library has done nothing but find devices */
    BARE = 32   /* with FRESH and ON_CPU: that process has no GPU, real or simulated */
};

typedef struct {
    const char *name;
    unsigned backends;
} Suite;

typedef struct Test {
    const Suite *suite;
    const char *name;
    void (*body)(void);
    unsigned flags;
    int line;
    struct Test *next;
} Test;

void test_register(Test *test);

/* Once in a file, before its tests. */
#define SUITE(name, backends) static const Suite this_suite = {name, backends}

/* `flags` may hold HEAVY, FRESH and BARE, and may name back ends in place of the suite's. */
#define TEST_WITH(name, flags)                                                \
    static void name(void);                                                   \
    __attribute__((constructor)) static void register_##name(void) {          \
        static Test test = {&this_suite, #name, name, flags, __LINE__, NULL}; \
        test_register(&test);                                                 \
    }                                                                         \
    static void name(void)

#define TEST(name) TEST_WITH(name, 0)

/* Ends the test, which this machine cannot run, as skipped. */
_Noreturn void test_skip(const char *reason);

/* How long a test of no fixed length is to run, by --calls and --seconds; 0 for what is not given. */
typedef struct {
    uint64_t calls, seconds;
} TestLength;
TestLength test_length(void);

/* A test that runs for ten minutes without this call is taken to hang. */
void test_note_progress(void);

/* ---- checks: one that fails prints the library's message and the seed, and ends the test or the thread ----
 */

void test_count_check(void);
_Noreturn void test_fail(const char *file, int line, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Adds a line to the report of any later failure in this thread and test, such as the case that a loop is at.
 */
void test_context(const char *format, ...) __attribute__((format(printf, 1, 2)));

#define CHECK_THAT(condition, ...) \
    ((condition) ? test_count_check() : test_fail(__FILE__, __LINE__, __VA_ARGS__))
#define CHECK(condition) CHECK_THAT(condition, "%s", #condition)
#define CHECK_MADE(result) CHECK_THAT((result) != NULL, "%s is NULL", #result)

typedef struct {
    const char *file;
    int line;
    const char *text;
} Site;
#define SITE(text) ((Site){__FILE__, __LINE__, text})

#define CHECK_EQUAL(actual, expected) check_equal(SITE(#actual), (int64_t)(actual), (int64_t)(expected))
#define CHECK_BETWEEN(actual, least, most) \
    check_between(SITE(#actual), (int64_t)(actual), (int64_t)(least), (int64_t)(most))
#define CHECK_NEAR(actual, expected, tolerance) check_near(SITE(#actual), actual, expected, tolerance)
#define CHECK_TEXT(actual, expected) check_text(SITE(#actual), actual, expected)
#define CHECK_BYTES(actual, expected, bytes) check_bytes(SITE(#actual), actual, expected, bytes)

/* That xm_read gives these bytes. */
#define CHECK_HOLDS(tensor, expected, bytes) check_holds(SITE(#tensor), tensor, expected, bytes)

#define CHECK_OK(call) check_ok(SITE(#call), call)

/* That a call fails, by its status or by a NULL result, as CHECK_FAILS(call, status, words...). The thread's
 * latest failure must then have that status, and a message that holds each of the words. */
#define CHECK_FAILS(call, ...) CHECK_FAILURE(#call, call, __VA_ARGS__, NULL)
#define CHECK_NULL(call, ...) CHECK_FAILURE(#call, (call) ? XM_OK : xm_last_status(), __VA_ARGS__, NULL)
#define CHECK_FAILURE(text, status, expected, ...) \
    check_failure(SITE(text), status, expected, (const char *const[]){__VA_ARGS__})

void check_equal(Site site, int64_t actual, int64_t expected);
void check_between(Site site, int64_t actual, int64_t least, int64_t most);
void check_near(Site site, double actual, double expected, double tolerance);
void check_text(Site site, const char *actual, const char *expected);
void check_bytes(Site site, const void *actual, const void *expected, size_t bytes);
void check_holds(Site site, const XTensor *tensor, const void *expected, size_t bytes);
void check_ok(Site site, XStatus status);
void check_failure(Site site, XStatus status, XStatus expected, const char *const *words);

/* ---- what a test works with: all of it goes when the test ends ---- */

/* ON_CPU, ON_SIM or ON_GPU. */
unsigned test_backend(void);

/* The device under test, and another of the same back end if there is one, or else the same again. */
int test_device(void);
int peer_device(void);

/* Four distinct pools, empty when the test starts: on those two devices, and pageable and pinned on the host.
 */
XMem *test_pool(void);
XMem *peer_pool(void);
XMem *host_pool(void);
XMem *pinned_pool(void);

/* One more pool, or one more stream on the device under test. */
XMem *extra_pool(int dev_id, const XMemOptions *options);
XStream *extra_stream(void);

/* A folder that is not in RAM, without which the test is skipped, and one more pool there. */
const char *disk_folder(void);
XMem *disk_pool(const XMemOptions *options);

/* Zeroed host memory. */
void *test_buffer(size_t bytes);

/* Holds up the current stream of the device under test, so that work queued next is still pending when its
 * call returns. On the host it does nothing. */
void queue_slow_work(void);

/* Runs body(index, context) on `count` threads at once, each with random numbers of its own, and joins them.
 */
void run_threads(size_t count, void (*body)(size_t index, void *context), void *context);

/* ---- random numbers: they depend on the run's seed and the test's name alone ---- */

uint64_t random_bits(void);
size_t random_below(size_t bound);
int64_t random_between(int64_t least, int64_t most);
double random_unit(void); /* in [0, 1) */
void random_fill(void *memory, size_t bytes);

/* The generator behind them, for a sequence apart from the test's. */
static inline uint64_t random_next(uint64_t *state) {
    uint64_t bits = *state += 0x9e3779b97f4a7c15U;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9U;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111ebU;
    return bits ^ bits >> 31;
}

/* ---- the process's malloc, calloc, realloc, aligned_alloc and free ---- */

/* Makes the n-th allocation from now, by any thread, fail; 1 is the next and 0 is none. What the harness and
 * the simulated device allocate is not counted. */
void malloc_fail_nth(size_t n);

/* Whether that allocation has been reached. Either way, none fails after this. */
bool malloc_stop_failing(void);

/* The same two for the calling thread's own allocations, whatever other threads do. */
void malloc_fail_own_nth(size_t n);
bool malloc_stop_failing_own(void);

/* Allocations so far. */
size_t malloc_count(void);

/* The bytes that the library and the tests hold now, from any starting point: only differences have meaning.
 */
size_t malloc_held_bytes(void);

/* Zeroed memory, for free(), that is neither counted nor made to fail. */
void *uncounted_alloc(size_t bytes);

/* The same for memory that is never freed, and is not among the bytes held. */
void *lasting_alloc(size_t bytes);

/* ---- shared libraries ---- */

/* From now on, dlopen finds none whose name holds this text. It is for FRESH tests. */
void library_hide(const char *name);

/* ---- the disk ---- */

typedef enum {
    DISK_SOUND,
    DISK_FULL,
    DISK_FULL_ON_WRITE, /* as where the file system copies on write */
    DISK_READ_ERROR,
    DISK_WRITE_ERROR,
    DISK_SHORT_READ,
    DISK_REFUSES_DIRECT,
    DISK_CANNOT_PROMISE /* space */
} DiskFault;

/* Of the system calls from now on that can have this fault, by any thread, gives it to these. 1 is the next.
 */
void disk_fail(DiskFault kind, size_t first, size_t last);

/* Whether the first has been reached. Either way, none fails after this. */
bool disk_stop_failing(void);

#endif
