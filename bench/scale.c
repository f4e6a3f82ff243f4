/* xm_flush of a list, against that of ten such lists in one.
 * Usage: bench-scale LIST... */
#include <stdlib.h>

#include "common/fail.h"
#include "common/table.h"
#include "common/tensors.h"
#include "common/timing.h"

enum { COPIES = 10, FEWEST_SAMPLES = 5 };

static const double budget_seconds = 0.3;
static const double most_slowdown = 1.5;

/* A smaller list lies in a core's cache, as ten of it do not, so it has no target. */
static const size_t least_bytes_with_target = 10000000;

typedef struct {
    const char *name;
    XMemKind home; /* the host's memory in which the tensors begin and end, */
    int away;      /* and the device that they visit */
    bool times_return;
} Route;

static const Route routes[] = {
    {"pinned, up", XM_PINNED, 0},       {"pinned, down", XM_PINNED, 0, true},
    {"pageable, up", XM_PLAIN, 0},      {"pageable, down", XM_PLAIN, 0, true},
    {"host to host", XM_PLAIN, XM_CPU},
};

typedef struct {
    const Route *route;
    XMem *home, *away;
    Tensors tensors;
} Trip;

static double sample_trip(void *context) {
    Trip *trip = context;
    tensors_scatter(&trip->tensors, trip->home);
    tensors_write(&trip->tensors);
    double out = tensors_flush(&trip->tensors, trip->away);
    double back = tensors_flush(&trip->tensors, trip->home);
    return trip->route->times_return ? back : out;
}

static double measure(const List *list, const Route *route) {
    Trip trip = {route, list_pool_new(XM_CPU, route->home), list_pool_new(route->away, XM_PLAIN)};
    trip.tensors = tensors_new(list, trip.home);
    double seconds = median_of_at_least(FEWEST_SAMPLES, sample_trip, &trip, budget_seconds);
    tensors_check(&trip.tensors, trip.tensors.version, "xm_flush");
    tensors_free(&trip.tensors);
    succeed(xm_pool_free(trip.home));
    succeed(xm_pool_free(trip.away));
    return seconds;
}

static void print_rows(Table *table, const List *list) {
    List large = list_repeated(list, COPIES);
    for (const Route *route = routes; route < routes + sizeof routes / sizeof *routes; route++) {
        if (route->away >= xm_gpu_count())
            continue;
        double once = measure(list, route);
        double tenfold = measure(&large, route);
        double slowdown = tenfold / COPIES / once;
        table_cell(table, "%s", list->name);
        table_cell(table, "%zu", large.count);
        table_cell(table, "%.0f", (double)large.bytes / 1e6);
        table_cell(table, "%s", route->name);
        table_microseconds(table, once);
        table_microseconds(table, tenfold);
        table_cell(table, "%.2f", slowdown);
        if (list->bytes >= least_bytes_with_target)
            table_cell(table, "%.1f: %s", most_slowdown, verdict(slowdown <= most_slowdown));
        else
            table_cell(table, "-");
    }
    free(large.entries);
}

int main(int argc, char **argv) {
    size_t list_count = (size_t)argc - 1;
    List *lists = lists_read(argv + 1, list_count);
    puts("## At ten times the size\n\n"
         "Median microseconds to flush a list, and ten of it in one call. The tensors leave from scattered\n"
         "places and return packed. The ratio is of the times for a tensor, and so also for a byte.");
    static const Column columns[] = {{"List", -11},  {"Tensors", 7},  {"MB", 5},
                                     {"Route", -14}, {"Once", 7},     {"Ten", 7},
                                     {"Ratio", 5},   {"Target", -11}, {NULL}};
    Table table = table_begin(columns);
    for (size_t i = 0; i < list_count; i++)
        print_rows(&table, &lists[i]);
    putchar('\n');
    lists_free(lists, list_count);
    return 0;
}
