/* Files for a test, in a folder of the process's own that goes when it exits. */
#ifndef XMEM_TEST_SUPPORT_FOLDER_H
#define XMEM_TEST_SUPPORT_FOLDER_H

#include "test/harness.h"

/* The path of a name in the folder. It lasts as long as the test, like all that follows. */
const char *path_of(const char *format, ...) __attribute__((format(printf, 1, 2)));

void empty_the_folder(void);
size_t count_files(const char *directory);

/* Each returns the path. For legibility, JSON is given with ' in place of ". */
const char *put_file(const char *name, const void *contents, size_t bytes);
const char *put_json(const char *name, const char *json);
const char *put_safetensors(const char *name, const char *header, const void *data, size_t bytes);

typedef struct {
    char *data; /* with a NUL after it */
    size_t bytes;
} Contents;
Contents contents_of(const char *path);

#define NAMES(...) ((const char *[]){__VA_ARGS__})

/* Opens the file, loads as xm_file_load does, and closes it. */
XStatus load_from(const char *path, const char *const *names, size_t count, XMem *to, XTensor **tensors);

/* One tensor by its name, or NULL. */
XTensor *load_one(const char *path, const char *name, XMem *to);
XStatus save_one(const char *path, const char *name, XTensor *tensor);

#endif
