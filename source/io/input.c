#include "io/input.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/uio.h>
#include <unistd.h>

#include "io/message.h"

enum { PARTS_A_CALL = 256 };

static XStatus examine(Input *input) {
    if (fstat(input->descriptor, &input->as_opened) != 0)
        return fail_system("examined");
    return check_regular(input->as_opened.st_mode);
}

XStatus input_open(Input *input, int folder, const char *path) {
    /* Without O_NONBLOCK, opening a FIFO would wait for a writer. */
    input->descriptor = openat(folder, path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    XStatus status = input->descriptor < 0 ? fail_system("opened") : examine(input);
    if (status != XM_OK)
        input_close(input);
    return status;
}

void input_close(Input *input) {
    if (input->descriptor >= 0)
        close(input->descriptor);
    input->descriptor = -1;
}

XStatus input_check_unchanged(const Input *input, const struct stat *before) {
    struct stat now;
    if (fstat(input->descriptor, &now) != 0)
        return fail_system("examined");
    if (now.st_dev != before->st_dev || now.st_ino != before->st_ino || now.st_size != before->st_size ||
        now.st_mtim.tv_sec != before->st_mtim.tv_sec || now.st_mtim.tv_nsec != before->st_mtim.tv_nsec)
        return fail(XM_ERR_FILE, "it has changed since it was opened");
    return XM_OK;
}

/* Uses the vectors up. None is empty. */
static XStatus read_vectors(const Input *input, size_t position, struct iovec *vector, struct iovec *end) {
    while (vector < end) {
        ssize_t result = preadv(input->descriptor, vector, (int)(end - vector), (off_t)position);
        if (result == 0)
            return fail(XM_ERR_FILE, "it is cut short: there is no byte %zu", position);
        if (result < 0 && errno != EINTR)
            return fail_system("read");
        size_t got = result < 0 ? 0 : (size_t)result;
        for (position += got; vector < end && got >= vector->iov_len; vector++)
            got -= vector->iov_len;
        if (vector < end)
            *vector = (struct iovec){(char *)vector->iov_base + got, vector->iov_len - got};
    }
    return XM_OK;
}

XStatus input_read(const Input *input, size_t position, void *into, size_t bytes) {
    struct iovec vector = {into, bytes};
    return read_vectors(input, position, &vector, &vector + (bytes > 0));
}

/* Neighbours in the file take one call. */
XStatus input_read_parts(const Input *input, const Piece *parts, size_t count) {
    for (const Piece *part = parts; part < parts + count;) {
        struct iovec vectors[PARTS_A_CALL];
        size_t used = 0;
        size_t position = (size_t)part->from;
        for (const char *next = part->from; part < parts + count && part->from == next && used < PARTS_A_CALL;
             next += part++->bytes)
            vectors[used++] = (struct iovec){part->to, part->bytes};
        TRY(read_vectors(input, position, vectors, vectors + used));
    }
    return XM_OK;
}

XStatus input_read_text(const Input *input, size_t position, size_t bytes, char **text) {
    *text = calloc(bytes + 1, 1);
    return *text ? input_read(input, position, *text, bytes) : fail_records();
}
