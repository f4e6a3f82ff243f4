/* xm_flush from one host pool to another, against a memcpy of the same bytes on all cores.
 * Usage: bench-host-copy LIST... */
#include <math.h>
#include <string.h>

#include "common/fail.h"
#include "common/host.h"
#include "common/table.h"
#include "common/tensors.h"
#include "common/timing.h"

enum { SMALL_GRAIN = 1 << 20 };

static const double budget_seconds = 0.15;
static const double model_target = 0.70;

typedef struct {
    XMem *from, *to;
    Tensors tensors;
} Flush;

static double sample_flush(void *context) {
    Flush *flush = context;
    tensors_scatter(&flush->tensors, flush->from);
    tensors_write(&flush->tensors);
    return tensors_flush(&flush->tensors, flush->to);
}

static double measure_flush(const List *list, XMem *from, XMem *to) {
    Flush flush = {from, to, tensors_new(list, from)};
    double seconds = median_seconds(sample_flush, &flush, budget_seconds);
    tensors_check(&flush.tensors, flush.tensors.version, "xm_flush");
    tensors_free(&flush.tensors);
    return seconds;
}

typedef struct {
    Tensors source, destination; /* one locked block each */
    size_t grain;
} Copy;

static void copy_part(void *context, size_t begin, size_t end) {
    const Copy *copy = context;
    char *destination = copy->destination.addresses[0];
    const char *source = copy->source.addresses[0];
    memcpy(destination + begin, source + begin, end - begin);
}

static double sample_memcpy(void *context) {
    Copy *copy = context;
    tensors_write(&copy->source);
    return host_parallel_for(copy->source.list->bytes, copy->grain, copy_part, copy);
}

/* Small parts balance the load; one part a core lets memcpy go around the cache. The faster way counts. */
static double measure_memcpy(const List *list, XMem *from, XMem *to) {
    Entry entry;
    List block = list_as_one_block(list, &entry);
    Copy copy = {tensors_new(&block, from), tensors_new(&block, to)};
    tensors_lock(&copy.source, XM_READ_WRITE);
    tensors_lock(&copy.destination, XM_READ_WRITE);

    const size_t grains[] = {SMALL_GRAIN, round_to_step(list->bytes / host_cores() + 1)};
    double seconds = INFINITY;
    for (size_t i = 0; i < sizeof grains / sizeof *grains; i++) {
        copy.grain = grains[i];
        seconds = fmin(seconds, median_seconds(sample_memcpy, &copy, budget_seconds));
        tensors_check(&copy.destination, copy.source.version, "memcpy");
    }

    tensors_unlock(&copy.source);
    tensors_unlock(&copy.destination);
    tensors_free(&copy.source);
    tensors_free(&copy.destination);
    return seconds;
}

int main(int argc, char **argv) {
    size_t list_count = (size_t)argc - 1;
    List *lists = lists_read(argv + 1, list_count);
    XMem *from = list_pool_new(XM_CPU, XM_PLAIN);
    XMem *to = list_pool_new(XM_CPU, XM_PLAIN);

    printf("## Host to host\n\n%s.\n", host_description());
    puts("Microseconds to flush scattered tensors into another pool, and for one `memcpy` on all cores.");
    static const Column columns[] = {{"List", -11}, {"Tensors", 7}, {"MB", 7},       {"xmem", 7},
                                     {"memcpy", 7}, {"Share", 5},   {"Target", -11}, {NULL}};
    Table table = table_begin(columns);
    for (const List *list = lists; list < lists + list_count; list++) {
        double ours = measure_flush(list, from, to);
        double limit = measure_memcpy(list, from, to);
        table_cell(&table, "%s", list->name);
        table_cell(&table, "%zu", list->count);
        table_cell(&table, "%.2f", (double)list->bytes / 1e6);
        table_microseconds(&table, ours);
        table_microseconds(&table, limit);
        table_cell(&table, "%.0f%%", 100 * limit / ours);
        if (list_is_model(list))
            table_cell(&table, "%.0f%%: %s", 100 * model_target, verdict(limit / ours >= model_target));
        else
            table_cell(&table, "-");
    }
    putchar('\n');

    succeed(xm_pool_free(from));
    succeed(xm_pool_free(to));
    lists_free(lists, list_count);
    return 0;
}
