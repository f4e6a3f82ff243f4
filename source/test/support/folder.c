#include "test/support/folder.h"

#include <dirent.h>
#include <ftw.h>
#include <limits.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static char folder[256];
static pid_t owner;

static int remove_member(const char *path, const struct stat *status, int kind, struct FTW *walk) {
    (void)status;
    (void)kind;
    return walk->level > 0 ? remove(path) : 0;
}

void empty_the_folder(void) {
    if (owner)
        nftw(folder, remove_member, 8, FTW_DEPTH | FTW_PHYS);
}

static void remove_the_folder(void) {
    if (getpid() == owner) {
        empty_the_folder();
        rmdir(folder);
    }
}

/* In memory where that can be had, since each save waits for its disk. */
static void make_the_folder(void) {
    const char *parent = getenv("TMPDIR");
    if (!parent)
        parent = access("/dev/shm", W_OK) == 0 ? "/dev/shm" : "/tmp";
    snprintf(folder, sizeof folder, "%s/xmem-test-XXXXXX", parent);
    CHECK_MADE(mkdtemp(folder));
    owner = getpid();
    atexit(remove_the_folder);
}

const char *path_of(const char *format, ...) {
    if (!owner)
        make_the_folder();
    char *path = test_buffer(PATH_MAX);
    int length = sprintf(path, "%s/", folder);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(path + length, (size_t)(PATH_MAX - length), format, arguments);
    va_end(arguments);
    return path;
}

size_t count_files(const char *directory) {
    DIR *listing = opendir(directory);
    CHECK_MADE(listing);
    size_t count = 0;
    while (readdir(listing))
        count++;
    closedir(listing);
    return count - 2;
}

const char *put_file(const char *name, const void *contents, size_t bytes) {
    const char *path = path_of("%s", name);
    FILE *file = fopen(path, "wb");
    CHECK_MADE(file);
    size_t written = fwrite(contents, 1, bytes, file);
    CHECK(fclose(file) == 0 && written == bytes);
    return path;
}

static char *put_requoted(char *to, const char *json) {
    for (; *json; json++)
        *to++ = (char)(*json == '\'' ? '"' : *json);
    return to;
}

const char *put_json(const char *name, const char *json) {
    char *text = test_buffer(strlen(json) + 1);
    put_requoted(text, json);
    return put_file(name, text, strlen(json));
}

/* Without `data`, the bytes are zeros. */
const char *put_safetensors(const char *name, const char *header, const void *data, size_t bytes) {
    uint64_t length = strlen(header);
    char *contents = test_buffer(sizeof length + length + bytes);
    char *end = put_requoted(mempcpy(contents, &length, sizeof length), header);
    if (data)
        memcpy(end, data, bytes);
    return put_file(name, contents, sizeof length + length + bytes);
}

Contents contents_of(const char *path) {
    struct stat status;
    CHECK_THAT(stat(path, &status) == 0, "%s is missing", path);
    Contents contents = {test_buffer((size_t)status.st_size + 1)};
    FILE *file = fopen(path, "rb");
    CHECK_MADE(file);
    contents.bytes = fread(contents.data, 1, (size_t)status.st_size, file);
    fclose(file);
    return contents;
}

XStatus load_from(const char *path, const char *const *names, size_t count, XMem *to, XTensor **tensors) {
    XFile *file = xm_file_open(path);
    XStatus status = xm_file_load(file, names, count, to, tensors);
    xm_file_close(file);
    return status;
}

XTensor *load_one(const char *path, const char *name, XMem *to) {
    XTensor *tensor = NULL;
    load_from(path, &name, 1, to, &tensor);
    return tensor;
}

XStatus save_one(const char *path, const char *name, XTensor *tensor) {
    return xm_save_safetensors(path, &name, &tensor, 1, NULL);
}
