/* Passes over four times more data than the tiers in memory hold, beside the disk's own rate. */
#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/fail.h"
#include "common/table.h"
#include "common/timing.h"

#define MIB ((size_t)1 << 20)

enum { EXCESS = 4, LEARNING_PASSES = 5, PASSES = 3 };
enum { READERS = 16 };

static const size_t IN_MEMORY = 256 * MIB, REQUEST = 2 * MIB, SLACK = 100 * MIB;
static const double TARGET = 0.85;

/* ---- the limit: direct reads of a file as large as the data ---- */

typedef struct {
    int descriptor;
    size_t request;
    atomic_size_t dealt;
} Plain;

static void *read_parts(void *context) {
    Plain *plain = context;
    void *buffer = made(aligned_alloc(REQUEST, REQUEST));
    (void)madvise(buffer, REQUEST, MADV_HUGEPAGE); /* small pages can halve the rate */
    for (size_t at; (at = atomic_fetch_add(&plain->dealt, plain->request)) < EXCESS * IN_MEMORY;)
        if (pread(plain->descriptor, buffer, plain->request, (off_t)at) != (ssize_t)plain->request)
            fail("a direct read has failed: %s", strerror(errno));
    free(buffer);
    return NULL;
}

static double direct_rate(int descriptor, size_t request) {
    Plain plain = {descriptor, request};
    pthread_t threads[READERS];
    double start = now();
    for (size_t i = 0; i < READERS; i++)
        if (pthread_create(&threads[i], NULL, read_parts, &plain) != 0)
            fail("cannot start a thread");
    for (size_t i = 0; i < READERS; i++)
        pthread_join(threads[i], NULL);
    return (double)(EXCESS * IN_MEMORY) / (now() - start);
}

static int write_plain_file(const char *folder) {
    int descriptor = open(folder, O_TMPFILE | O_RDWR | O_DIRECT, 0600);
    (void)fallocate(descriptor, 0, 0, (off_t)(EXCESS * IN_MEMORY));
    unsigned *words = made(aligned_alloc(REQUEST, REQUEST));
    for (size_t i = 0; i < REQUEST / sizeof *words; i++)
        words[i] = (unsigned)random();
    for (size_t at = 0; at < EXCESS * IN_MEMORY; at += REQUEST, words[0]++)
        if (descriptor < 0 || write(descriptor, words, REQUEST) != (ssize_t)REQUEST)
            fail("%s takes no file for direct I/O: %s", folder, strerror(errno));
    free(words);
    return descriptor;
}

/* ---- resident memory ---- */

static size_t peak_resident(void) {
    FILE *status = fopen("/proc/self/status", "r");
    char line[256];
    while (status && fgets(line, sizeof line, status) && strncmp(line, "VmHWM:", 6) != 0)
        continue;
    if (!status || feof(status) || fclose(status) != 0)
        fail("the system does not tell the peak of resident memory");
    return strtoul(line + 6, NULL, 10) << 10;
}

static void reset_peak_resident(void) {
    FILE *refs = fopen("/proc/self/clear_refs", "w");
    if (!refs || fputs("5", refs) < 0 || fclose(refs) != 0)
        fail("the system does not reset the peak of resident memory");
}

/* ---- the passes ---- */

typedef struct {
    XMem *top, *lowest, *disk; /* the second is the last in memory, and may be the first */
    XTensor **tensors;
    size_t count;
    float sum;
} Data;

static Data data_new(const char *folder, int device, size_t tensor_bytes) {
    Data data = {.disk = made(xm_pool_on_disk(folder, NULL)), .count = EXCESS * IN_MEMORY / tensor_bytes};
    size_t limit = device == XM_CPU ? IN_MEMORY : IN_MEMORY / 2;
    XMemKind kind = device == XM_CPU ? XM_PLAIN : XM_PINNED;
    data.top = data.lowest =
        made(xm_pool_new(XM_CPU, XM_POOL_OPTIONS(.kind = kind, .limit = limit, .spill_to = data.disk)));
    if (device != XM_CPU)
        data.top = made(xm_pool_new(device, XM_POOL_OPTIONS(.limit = limit, .spill_to = data.lowest)));
    data.tensors = new_array(data.count, sizeof(XTensor *));
    for (size_t i = 0; i < data.count; i++) {
        data.tensors[i] = xm_empty(data.top, XM_F32, XM_SHAPE((int64_t)(tensor_bytes / sizeof(float))));
        succeed(xm_fill_uniform(data.tensors[i], -1, 1, i));
    }
    return data;
}

static void data_free(const Data *data) {
    for (size_t i = 0; i < data->count; i++)
        xm_release(data->tensors[i]);
    free(data->tensors);
    if (data->top != data->lowest)
        succeed(xm_pool_free(data->top));
    succeed(xm_pool_free(data->lowest));
    succeed(xm_pool_free(data->disk));
}

static float sum_all(const Data *data) {
    XScope scope = xm_scope_begin();
    XTensor *total = xm_zeros(data->top, XM_F32, XM_SHAPE(1));
    for (size_t i = 0; i < data->count; i++) {
        XTensor *sum = xm_sum(data->tensors[i], XM_ALL_AXES);
        succeed(xm_add_into(total, total, sum));
        xm_release(sum);
    }
    float sum = 0;
    succeed(xm_read(total, &sum, sizeof sum));
    xm_scope_end(scope);
    succeed(xm_pool_step(data->top));
    return sum;
}

/* A pass ends with the reads that it has begun for the next, so that none goes uncounted. */
static double pass_rate(const Data *data) {
    size_t before = xm_pool_stat(data->lowest, XM_SPILL_IN_BYTES);
    double start = now();
    if (sum_all(data) != data->sum)
        fail("a pass has another sum than the first");
    succeed(xm_sync(XM_CPU));
    return (double)(xm_pool_stat(data->lowest, XM_SPILL_IN_BYTES) - before) / (now() - start);
}

/* The two take turns, since a disk's rate drifts. */
static void print_row(Table *table, const char *folder, int plain, int device, size_t tensor_bytes) {
    reset_peak_resident();
    size_t bare = peak_resident();
    Data data = data_new(folder, device, tensor_bytes);
    for (int pass = 0; pass < LEARNING_PASSES; pass++)
        data.sum = sum_all(&data);
    size_t resident = peak_resident() - bare;
    size_t limit = device == XM_CPU ? IN_MEMORY : IN_MEMORY / 2;
    size_t before = xm_pool_stat(data.lowest, XM_SPILL_IN_BYTES);
    double ours[PASSES];
    double direct[PASSES];
    for (int pass = 0; pass < PASSES; pass++) {
        ours[pass] = pass_rate(&data);
        direct[pass] = fmax(direct_rate(plain, REQUEST / 4), direct_rate(plain, REQUEST));
    }
    double share = median_of(ours, PASSES) / median_of(direct, PASSES);
    table_cell(table, "%s", device == XM_CPU ? "host, disk" : "GPU, pinned, disk");
    table_cell(table, "%zu", tensor_bytes >> 10);
    table_cell(table, "%zu", (xm_pool_stat(data.lowest, XM_SPILL_IN_BYTES) - before) / PASSES / MIB);
    table_cell(table, "%.2f", median_of(ours, PASSES) / 1e9);
    table_cell(table, "%.2f", median_of(direct, PASSES) / 1e9);
    table_cell(table, "%.0f%%", 100 * share);
    table_cell(table, "%zu", limit / MIB);
    table_cell(table, "%zu", resident / MIB);
    table_cell(table, "%s", verdict(share >= TARGET && resident <= limit + SLACK));
    data_free(&data);
}

int main(int count, char **arguments) {
    static const Column columns[] = {
        {"Tiers", -17}, {"Tensors, KiB", 12}, {"MiB read", 8}, {"GB/s", 5},     {"Direct", 6},
        {"Share", 5},   {"Host's limit", 12}, {"Resident", 8}, {"Verdict", -7}, {NULL}};
    if (count != 2)
        fail("give a folder on the disk, which needs 2 GiB");
    int plain = write_plain_file(arguments[1]);
    printf("## Passes over a disk\n\nA pass sums %zu MiB through %zu MiB of memory. Direct is %d threads "
           "that read a "
           "file as large,\nby the better of two sizes of request. Resident is the peak in MiB above the "
           "bare process. Targets: %.0f%%, and the "
           "limit plus "
           "%zu MiB.\n\n",
           EXCESS * IN_MEMORY / MIB, IN_MEMORY / MIB, READERS, 100 * TARGET, SLACK / MIB);
    Table table = table_begin(columns);
    for (int device = XM_CPU; device < (xm_gpu_count() > 0); device++) {
        XTensor *first = made(xm_zeros(xm_pool(device), XM_F32, XM_SHAPE(1))); /* which starts the device */
        xm_release(made(xm_sum(first, XM_ALL_AXES)));
        xm_release(first);
        print_row(&table, arguments[1], plain, device, 8 * MIB);
        print_row(&table, arguments[1], plain, device, MIB / 2);
    }
    printf("\n");
    return 0;
}
