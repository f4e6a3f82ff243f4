#include "test/support/child.h"

#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { CHILD_PATIENCE_SECONDS = 60 };

void give_up(Site site) {
    fprintf(stderr, "%s:%d: %s does not hold: %s\n", site.file, site.line, site.text, xm_last_error());
    _exit(EXIT_FAILURE);
}

bool holds_its_values(const Sample *sample) {
    uint8_t *values = uncounted_alloc(sample->bytes);
    bool same = xm_read(sample->tensor, values, sample->bytes) == XM_OK &&
                memcmp(values, sample->values, sample->bytes) == 0;
    free(values);
    return same;
}

void check_child(void (*body)(const List *list), const List *list) {
    pid_t child = fork();
    if (child == 0) {
        alarm(CHILD_PATIENCE_SECONDS);
        body(list);
        _exit(EXIT_SUCCESS);
    }
    int status = -1;
    CHECK_EQUAL(waitpid(child, &status, 0), child);
    CHECK_EQUAL(status, 0);
}
