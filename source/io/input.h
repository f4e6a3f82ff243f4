/* Reading a file. Nothing is mapped, so a file that is cut short meanwhile gives an error and no signal. */
#ifndef XMEM_IO_INPUT_H
#define XMEM_IO_INPUT_H

#include <sys/stat.h>

#include "transfer/transfer.h"

typedef struct {
    int descriptor; /* -1 while it is closed */
    struct stat as_opened;
} Input;

/* The path counts from the folder's descriptor, or AT_FDCWD. Anything but a regular file is refused. */
XStatus input_open(Input *input, int folder, const char *path);
void input_close(Input *input);

static inline size_t input_bytes(const Input *input) {
    return (size_t)input->as_opened.st_size;
}

/* XM_ERR_FILE unless it is the file that `before` describes, and has not been written since. */
XStatus input_check_unchanged(const Input *input, const struct stat *before);

/* Each reads all that is asked for, or fails. The parts are a feed's. */
XStatus input_read(const Input *input, size_t position, void *into, size_t bytes);
XStatus input_read_parts(const Input *input, const Piece *parts, size_t count);

/* The same into new memory, for free(), with a NUL after it. */
XStatus input_read_text(const Input *input, size_t position, size_t bytes, char **text);

#endif
