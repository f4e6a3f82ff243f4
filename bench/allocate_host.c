/* Free and allocate in a host pool, against mimalloc. Linking mimalloc may replace malloc, so this program
 * measures nothing else. */
#include <mimalloc.h>

#include "common/churn.h"
#include "common/fail.h"
#include "common/host.h"

static void *mimalloc_allocate(void *context, size_t bytes) {
    (void)context;
    void *block = mi_malloc(bytes);
    if (!block)
        fail("mimalloc has no room for %zu bytes", bytes);
    return block;
}

static void mimalloc_release(void *context, void *block) {
    (void)context;
    mi_free(block);
}

int main(void) {
    printf("## Free and allocate on the host\n\n%s; mimalloc %d.\n", host_description(), mi_version());
    churn_compare(XM_CPU, &(Allocator){"mimalloc", mimalloc_allocate, mimalloc_release}, 0.6);
    return 0;
}
