/* A save replaces its file in one step, or not at all. */
#include <fcntl.h>
#include <jansson.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "test/support/folder.h"
#include "test/support/sample.h"

SUITE("io/save", ON_CPU);

static const char *put_old_file(void) {
    empty_the_folder();
    CHECK_OK(save_one(path_of("model"), "a", counting_tensor(host_pool(), XM_SHAPE(3))));
    return path_of("model");
}

static void check_old_file_alone(void) {
    CHECK_I32(load_one(path_of("model"), "a", host_pool()), 0, 1, 2);
    CHECK_EQUAL(count_files(path_of(".")), 1);
}

static mode_t mode_of(const char *path) {
    struct stat status;
    CHECK_EQUAL(lstat(path, &status), 0);
    return status.st_mode;
}

TEST_WITH(what_was_loaded_can_be_saved_to_the_same_path, ON_ALL) {
    const char *path = put_old_file();
    XTensor *loaded = load_one(path, "a", test_pool());
    CHECK_OK(save_one(path, "a", loaded));
    CHECK_I32(loaded, 0, 1, 2);
    check_old_file_alone();
}

TEST_WITH(the_old_file_survives_a_full_disk, ON_ALL) {
    const char *path = put_old_file();
    XTensor *large = xm_zeros(test_pool(), XM_U8, XM_SHAPE(3 << 20));
    size_t descriptors = count_files("/proc/self/fd");
    struct rlimit usual;
    CHECK_EQUAL(getrlimit(RLIMIT_FSIZE, &usual), 0);
    CHECK_EQUAL(setrlimit(RLIMIT_FSIZE, &(struct rlimit){MIB, usual.rlim_max}), 0);
    XStatus as_npy = xm_save_npy(path, large);
    XStatus as_safetensors = save_one(path, "a", large);
    CHECK_EQUAL(setrlimit(RLIMIT_FSIZE, &usual), 0);
    CHECK_EQUAL(as_npy, XM_ERR_FILE);
    CHECK_FAILS(as_safetensors, XM_ERR_FILE, "past byte 1048576", "File too large");
    check_old_file_alone();
    CHECK(test_backend() == ON_GPU || count_files("/proc/self/fd") == descriptors);
}

static bool has_unnamed_files(void) {
    int descriptor = open(path_of("."), O_TMPFILE | O_WRONLY, 0600);
    return descriptor >= 0 && close(descriptor) == 0;
}

static void die(int unused) {
    (void)unused;
    raise(SIGKILL);
}

/* The kill comes once the first tensor is written, when the save touches the second. */
static void save_until_killed(const char *path) {
    void *trap = mmap(NULL, 4 * KIB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    XTensor *tensors[] = {xm_zeros(host_pool(), XM_U8, XM_SHAPE(2 << 20)),
                          xm_wrap(XM_CPU, XM_U8, XM_SHAPE(8), NULL, trap, NULL, NULL)};
    signal(SIGSEGV, die);
    _exit((int)xm_save_safetensors(path, NAMES("a", "b"), tensors, 2, NULL));
}

TEST_WITH(the_old_file_survives_a_kill, FRESH | BARE) {
    const char *path = put_old_file();
    pid_t child = fork();
    if (child == 0)
        save_until_killed(path);
    int ending = 0;
    CHECK(waitpid(child, &ending, 0) == child && WIFSIGNALED(ending) && WTERMSIG(ending) == SIGKILL);
    CHECK_I32(load_one(path, "a", host_pool()), 0, 1, 2);
    CHECK_EQUAL(count_files(path_of(".")), has_unnamed_files() ? 1 : 2);
}

TEST(a_new_file_follows_the_umask_and_a_replaced_one_keeps_its_mode) {
    mode_t usual = umask(027);
    const char *path = put_old_file();
    umask(usual);
    CHECK_EQUAL(mode_of(path), S_IFREG | 0640);
    CHECK_EQUAL(chmod(path, 0606), 0);
    CHECK_OK(xm_save_npy(path, counting_tensor(host_pool(), XM_SCALAR)));
    CHECK_EQUAL(mode_of(path), S_IFREG | 0606);
}

TEST(a_link_is_replaced_and_its_target_is_untouched) {
    const char *blob = put_old_file();
    const char *link = path_of("link");
    CHECK_EQUAL(chmod(blob, 0440), 0);
    XTensor *tensor = counting_tensor(host_pool(), XM_SHAPE(1));
    for (int saver = 0; saver < 3; saver++) {
        CHECK_EQUAL(symlink("model", link), 0);
        CHECK_OK(saver == 0   ? save_one(link, "a", tensor)
                 : saver == 1 ? xm_save_npy(link, tensor)
                              : xm_save_bytes(link, "text", 4));
        CHECK(mode_of(link) == (S_IFREG | 0640) && mode_of(blob) == (S_IFREG | 0440));
        CHECK_EQUAL(unlink(link), 0);
        check_old_file_alone();
    }
    CHECK_EQUAL(symlink("nowhere", link), 0);
    CHECK_OK(xm_save_bytes(link, "text", 4));
    CHECK_TEXT(contents_of(link).data, "text");
    CHECK(S_ISREG(mode_of(link)) && count_files(path_of(".")) == 2);
    CHECK_FAILS(xm_save_bytes(link, NULL, 4), XM_ERR_ARGUMENT, "NULL");
}

TEST(the_name_of_an_open_file_leads_to_that_file) {
    const char *path = put_old_file();
    int descriptor = open(path, O_WRONLY | O_CLOEXEC);
    char name[32];
    sprintf(name, "/proc/self/fd/%d", descriptor);
    CHECK_EQUAL(symlink(name, path_of("stdout")), 0);
    CHECK_OK(xm_save_bytes(path_of("stdout"), "text", 4));
    CHECK_TEXT(contents_of(path).data, "text");
    CHECK(S_ISLNK(mode_of(path_of("stdout"))) && close(descriptor) == 0);
}

TEST(a_name_that_promises_another_format_is_refused) {
    empty_the_folder();
    XTensor *tensor = counting_tensor(host_pool(), XM_SCALAR);
    static const char *const endings[] = {".npz", ".pt", ".PTH", ".bin", ".Ckpt", ".gguf", ".h5"};
    for (size_t i = 0; i < COUNT_OF(endings); i++) {
        const char *path = path_of("model%s", endings[i]);
        CHECK_FAILS(save_one(path, "a", tensor), XM_ERR_ARGUMENT, "stands for", ".safetensors", ".npy");
        CHECK_FAILS(xm_save_npy(path, tensor), XM_ERR_ARGUMENT, "stands for", ".safetensors", ".npy");
    }
    CHECK_FAILS(save_one(path_of("a.NPY"), "a", tensor), XM_ERR_ARGUMENT, "would be safetensors");
    CHECK_FAILS(xm_save_npy(path_of("a.safetensors"), tensor), XM_ERR_ARGUMENT, "would be npy");
    CHECK_EQUAL(count_files(path_of(".")), 0);
    CHECK_OK(save_one(path_of("a.pt.SafeTensors"), "a", tensor));
    CHECK_OK(xm_save_npy(path_of("a.npy.tmp"), tensor));
}

TEST(only_a_regular_file_is_replaced) {
    empty_the_folder();
    XTensor *tensor = counting_tensor(host_pool(), XM_SCALAR);
    CHECK(!mkfifo(path_of("fifo"), 0600) && !symlink("loop", path_of("loop")));
    CHECK_FAILS(xm_save_npy(path_of("fifo"), tensor), XM_ERR_FILE, "not a regular file");
    CHECK_FAILS(xm_save_npy(path_of("loop"), tensor), XM_ERR_FILE, "symbolic links");
    CHECK_FAILS(xm_save_npy(path_of("."), tensor), XM_ERR_FILE, "a directory");
    CHECK_FAILS(xm_save_npy(path_of("no/such"), tensor), XM_ERR_FILE, "no/such", "No such file");
    CHECK_FAILS(xm_save_npy(path_of("%0256d", 0), tensor), XM_ERR_FILE, "too long");
    CHECK_FAILS(xm_save_npy("", tensor), XM_ERR_FILE, "missing");
    CHECK_FAILS(xm_save_npy(NULL, tensor), XM_ERR_ARGUMENT, "NULL");
    CHECK_OK(xm_save_npy(path_of("%0255d", 0), tensor));
    CHECK_EQUAL(count_files(path_of(".")), 3);
    empty_the_folder();
}

TEST(wrong_names_and_metadata_are_refused) {
    const char *path = put_old_file();
    XTensor *pair[] = {counting_tensor(host_pool(), XM_SCALAR), counting_tensor(host_pool(), XM_SCALAR)};
    CHECK_FAILS(xm_save_safetensors(path, NAMES("a", "a"), pair, 2, NULL), XM_ERR_ARGUMENT,
                "\"a\" is given twice");
    CHECK_FAILS(xm_save_safetensors(path, NULL, pair, 2, NULL), XM_ERR_ARGUMENT, "names is NULL");
    CHECK_FAILS(save_one(path, NULL, pair[0]), XM_ERR_ARGUMENT, "name is NULL");
    CHECK_FAILS(save_one(path, "caf\xe9", pair[0]), XM_ERR_ARGUMENT, "caf\\xe9", "UTF-8");
    CHECK_FAILS(save_one(path, "__metadata__", pair[0]), XM_ERR_ARGUMENT, "reserved");
    CHECK_FAILS(xm_save_safetensors(path, NULL, NULL, 0, NAMES("xmem", "", NULL)), XM_ERR_ARGUMENT,
                "reserved");
    CHECK_FAILS(xm_save_safetensors(path, NULL, NULL, 0, NAMES("key", NULL)), XM_ERR_ARGUMENT, "\"key\"");
    check_old_file_alone();
}

/* Here malloc is the harness's, so that Jansson's allocations fail in turn too. */
TEST(a_failed_malloc_gives_a_status_and_never_a_wrong_header) {
    const char *path = path_of("starved");
    const char *const *names = NAMES("a name that outgrows a small buffer", "its twin", "few");
    const char *const *metadata = NAMES("key", "value", NULL);
    XTensor *dense = counting_tensor(host_pool(), XM_SHAPE(2));
    XTensor *tensors[] = {dense, dense, xm_to_sparse(dense)};
    CHECK_OK(xm_save_safetensors(path, names, tensors, 3, metadata));
    Contents whole = contents_of(path);

    json_malloc_t janssons_own = NULL;
    json_get_alloc_funcs(&janssons_own, NULL);
    json_set_alloc_funcs(malloc, free);
    bool reached = true;
    for (size_t n = 1; reached; n++) {
        test_context("failure %zu", n);
        malloc_fail_nth(n);
        XStatus status = xm_save_safetensors(path, names, tensors, 3, metadata);
        reached = malloc_stop_failing();
        Contents written = contents_of(path);
        CHECK_EQUAL(written.bytes, whole.bytes);
        CHECK_BYTES(written.data, whole.data, whole.bytes);
        if (status != XM_OK || !reached)
            CHECK_EQUAL(status, reached ? XM_ERR_NO_MEMORY : XM_OK);
    }
    json_set_alloc_funcs(janssons_own, free);
}

TEST_WITH(a_header_that_could_not_be_read_is_not_written, HEAVY) {
    const char *path = put_old_file();
    char *essay = memset(test_buffer(100000001), 'x', 100000000);
    CHECK_FAILS(xm_save_safetensors(path, NULL, NULL, 0, NAMES("essay", essay, NULL)), XM_ERR_FILE, "limit");
    check_old_file_alone();
}
