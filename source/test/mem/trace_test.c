/* XMEM_TRACE. The library reads it once, so each test has a process of its own. */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "test/support/folder.h"
#include "test/support/sample.h"

SUITE("mem/trace", ON_SIM);

enum { MOST_TEXT = 1 << 20 };

static void set_variable(const char *name, const char *prefix, int number) {
    char value[64];
    snprintf(value, sizeof value, "%s%d", prefix, number);
    CHECK_EQUAL(setenv(name, value, 1), 0);
}

/* Into a file without a name, whose descriptor it returns. */
static int begin_trace(void) {
    int file = memfd_create("trace", MFD_CLOEXEC);
    CHECK(file >= 0);
    set_variable("XMEM_TRACE", "/proc/self/fd/", file);
    return file;
}

static char *text_so_far(int file) {
    char *text = test_buffer(MOST_TEXT + 1);
    fflush(NULL);
    CHECK_BETWEEN(pread(file, text, MOST_TEXT, 0), 0, MOST_TEXT - 1);
    return text;
}

static void use_two_devices(void) {
    void *raw = xm_alloc(host_pool(), 1000);
    XTensor *tensor = xm_zeros(test_pool(), XM_F32, XM_SHAPE(3));
    XTensor *clone = xm_clone(tensor);
    xm_release(xm_slice(tensor, 0, 0, 1, 1));
    CHECK_OK(xm_free(host_pool(), raw));
    CHECK_OK(xm_fill_uniform(clone, 0, 1, 1));
    CHECK_NULL(xm_alloc(test_pool(), SIZE_MAX), XM_ERR_NO_MEMORY);
    xm_release(tensor);
    CHECK_OK(xm_pool_compact(test_pool()));
    CHECK_OK(flush_one(clone, pinned_pool()));
    xm_release(clone);
}

/* The block of a flush shows as one request, which then gives way to its members. */
TEST_WITH(the_requests_of_all_pools_are_traced_with_their_exact_sizes, FRESH) {
    int file = begin_trace();
    use_two_devices();
    CHECK_TEXT(text_so_far(file), contents_of("source/test/mem/version1.trace").data);
}

TEST_WITH(a_trace_can_keep_to_one_device, FRESH) {
    int file = begin_trace();
    set_variable("XMEM_TRACE_DEVICE", "", test_device());
    use_two_devices();
    CHECK_TEXT(text_so_far(file), "a 0 12\na 1 12\nf 0\nf 1\n");
}

static void flush_lists(size_t index, void *pools) {
    for (size_t round = 0; round < 20; round++) {
        List list = samples_new(((XMem **)pools)[index], 5, 1, 3000);
        CHECK_OK(xm_flush(list.tensors, list.count, ((XMem **)pools)[1 - index]));
        samples_release(&list);
    }
}

TEST_WITH(the_lines_of_threads_and_packed_blocks_free_each_rising_id_once, FRESH) {
    int file = begin_trace();
    run_threads(2, flush_lists, (XMem *[]){pinned_pool(), test_pool()});

    bool *live = test_buffer(MOST_TEXT);
    size_t taken = 0;
    size_t freed = 0;
    for (char *line = text_so_far(file); *line; line++) {
        bool takes = *line == 'a';
        CHECK(takes || *line == 'f');
        size_t id = strtoul(line + 1, &line, 10);
        CHECK(takes ? id == taken && strtoul(line, &line, 10) > 0 : id < taken && live[id]);
        CHECK(*line == '\n');
        live[id] = takes;
        ++*(takes ? &taken : &freed);
    }
    CHECK(taken >= 400);
    CHECK_EQUAL(freed, taken);
}

TEST_WITH(a_forked_child_adds_nothing_to_its_parents_trace, FRESH) {
    int file = begin_trace();
    void *block = xm_alloc(host_pool(), 7);
    pid_t child = fork();
    if (child == 0)
        _exit(xm_free(host_pool(), block) != XM_OK || fflush(NULL) != 0);
    int status = -1;
    CHECK_EQUAL(waitpid(child, &status, 0), child);
    CHECK_EQUAL(status, 0);
    CHECK_OK(xm_free(host_pool(), block));
    CHECK_TEXT(text_so_far(file), "a 0 7\nf 0\n");
}

static const char *text_at(const char *path) {
    fflush(NULL);
    return contents_of(path).data;
}

TEST_WITH(a_forked_child_has_a_trace_of_its_own, FRESH) {
    CHECK_EQUAL(setenv("XMEM_TRACE", path_of("trace"), 1), 0);
    void *block = xm_alloc(host_pool(), 7);
    pid_t child = fork();
    if (child == 0)
        _exit(xm_free(host_pool(), xm_alloc(host_pool(), 8)) != XM_OK ||
              xm_free(host_pool(), block) != XM_OK);
    int status = -1;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    CHECK_OK(xm_free(host_pool(), block));
    CHECK_TEXT(text_at(path_of("trace")), "a 0 7\nf 0\n");
    CHECK_TEXT(text_at(path_of("trace.%d", child)), "a 1 8\nf 1\n");
}

static void check_records_beside(const char *path, const char *others_text) {
    CHECK_EQUAL(setenv("XMEM_TRACE", path, 1), 0);
    CHECK_OK(xm_free(host_pool(), xm_alloc(host_pool(), 7)));
    CHECK_TEXT(text_at(path), others_text);
    CHECK_TEXT(text_at(path_of("trace.%d", getpid())), "a 0 7\nf 0\n");
}

TEST_WITH(the_trace_of_a_running_program_is_left_alone, FRESH) {
    const char *path = put_file("trace", "", 0);
    CHECK_EQUAL(flock(open(path, O_RDONLY | O_CLOEXEC), LOCK_EX), 0);
    check_records_beside(path, "");
}

TEST_WITH(a_trace_that_was_written_since_the_start_is_left_alone, FRESH) {
    const char *path = put_file("trace", "a 0 1\n", 6);
    struct timespec now;
    CHECK(timespec_get(&now, TIME_UTC) && utimensat(AT_FDCWD, path, (struct timespec[]){now, now}, 0) == 0);
    check_records_beside(path, "a 0 1\n");
}

TEST_WITH(a_trace_replaces_a_link_and_not_its_target, FRESH) {
    CHECK_EQUAL(symlink(put_file("target", "kept", 4), path_of("trace")), 0);
    CHECK_EQUAL(setenv("XMEM_TRACE", path_of("trace"), 1), 0);
    CHECK_OK(xm_free(host_pool(), xm_alloc(host_pool(), 7)));
    CHECK_TEXT(text_at(path_of("trace")), "a 0 7\nf 0\n");
    CHECK_TEXT(text_at(path_of("target")), "kept");
}
