#include "io/page_cache.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <unistd.h>

#include "base/descriptor.h"
#include "base/thread.h"

enum { SAMPLES = 4, STREAMS = 16 };

/* The kernel drops only whole folios, and reads ahead by a few. */
static const size_t LARGEST_FOLIO = 2 * MIB;
static const size_t KERNELS_LEAD = 8 * MIB;

/* ---- looking ---- */

static bool has_page(char *view, size_t position) {
    unsigned char state = 0;
    return mincore(view + round_down(position, (size_t)getpagesize()), 1, &state) == 0 && state & 1;
}

static bool has_samples(char *view, const Stretch *stretch) {
    for (size_t i = 1; i <= SAMPLES; i++)
        if (!has_page(view, stretch->begin + (stretch->end - 1 - stretch->begin) * i / SAMPLES))
            return false;
    return true;
}

/* The view is never touched. A system that will not tell claims every page, even one far beyond the end. */
void page_cache_survey(const Input *input, Stretch *stretches, size_t count) {
    size_t beyond = input_bytes(input) + KERNELS_LEAD;
    char *view = mmap(NULL, beyond + 1, PROT_NONE, MAP_SHARED, input->descriptor, 0);
    bool tells = view != MAP_FAILED && !has_page(view, beyond);
    for (Stretch *stretch = stretches; stretch < stretches + count; stretch++)
        stretch->is_cached = tells && has_samples(view, stretch);
    if (view != MAP_FAILED)
        munmap(view, beyond + 1);
}

void page_cache_forget(const Input *input, size_t position, size_t bytes) {
    size_t begin = round_down(position, LARGEST_FOLIO);
    size_t end = round_up(position + bytes, LARGEST_FOLIO) + KERNELS_LEAD;
    (void)posix_fadvise(input->descriptor, (off_t)begin, (off_t)(end - begin), POSIX_FADV_DONTNEED);
}

/* ---- reading ahead ----
 *
 * The kernel keeps few requests in flight for one reader, and none for readers that take turns on one
 * descriptor. So each thread opens the file anew, and sends long stretches nowhere, which copies nothing.
 * POSIX_FADV_WILLNEED would leave single pages, which are three times slower to read than these folios. */

static void send_nowhere(const ReadAhead *ahead, const Stretch *stretch, int file, int nowhere) {
    for (off_t at = (off_t)stretch->begin; (size_t)at < stretch->end && !ahead->stops;)
        if (sendfile(nowhere, file, &at, min_size(stretch->end - (size_t)at, LARGEST_FOLIO)) <= 0)
            return;
}

static void *run_stream(void *argument) {
    ReadAhead *ahead = argument;
    int file = descriptor_reopen(ahead->input->descriptor, O_RDONLY);
    int nowhere = open("/dev/null", O_WRONLY | O_CLOEXEC);
    (void)posix_fadvise(file, 0, 0, POSIX_FADV_SEQUENTIAL);
    for (size_t next; (next = ahead->next++) < ahead->count;) {
        Stretch *stretch = &ahead->stretches[next];
        if (!stretch->is_cached)
            send_nowhere(ahead, stretch, file, nowhere);
        stretch->has_arrived = true;
        wake_sleepers(&stretch->has_arrived, 1);
    }
    if (file >= 0)
        close(file);
    if (nowhere >= 0)
        close(nowhere);
    if (--ahead->threads == 0)
        wake_sleepers(&ahead->threads, 1);
    return NULL;
}

void read_ahead_begin(ReadAhead *ahead, const Input *input, Stretch *stretches, size_t count) {
    *ahead = (ReadAhead){input, stretches, count};
    for (size_t i = 0, tried = 0; i < count && tried < STREAMS; i++) {
        if (stretches[i].is_cached)
            continue;
        tried++;
        ahead->threads++;
        if (thread_start("xmem read-ahead", run_stream, ahead) != 0)
            ahead->threads--;
    }
}

bool read_ahead_await(const ReadAhead *ahead, Stretch *stretch, struct timespec longest) {
    if (ahead->threads > 0 && !stretch->has_arrived)
        sleep_while(&stretch->has_arrived, false, &longest);
    return ahead->threads == 0 || stretch->has_arrived;
}

void read_ahead_end(ReadAhead *ahead) {
    ahead->stops = true;
    for (unsigned left; (left = ahead->threads) > 0;)
        sleep_while(&ahead->threads, left, NULL);
}
