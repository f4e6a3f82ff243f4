/* xm_flush of a list, against that of ten such lists in one.
 * Usage: bench-scale LIST... */
#include <stdlib.h>

#include "common/fail.h"
#include "common/table.h"
#include "common/tensors.h"
#include "common/timing.h"

enum { COPIES = 10, TRIPS = 15, LARGE_TRIPS = 5 };
enum { OUT, BACK, LEGS };

static const double most_slowdown = 1.5;

/* A smaller list lies in a core's cache, as ten of it do not, so it has no target. */
static const size_t least_bytes_with_target = 10000000;

typedef struct {
    const char *names[LEGS];
    XMemKind home; /* the host's memory in which the tensors begin and end, */
    int away;      /* and the device that they visit */
} Route;

static const Route routes[] = {
    {{"pinned, up", "pinned, down"}, XM_PINNED, 0},
    {{"pageable, up", "pageable, down"}, XM_PLAIN, 0},
    {{"host, out", "host, back"}, XM_PLAIN, XM_CPU},
};

static void measure(const List *list, const Route *route, size_t trips, double medians[LEGS]) {
    XMem *home = list_pool_new(XM_CPU, route->home);
    XMem *away = list_pool_new(route->away, XM_PLAIN);
    Tensors tensors = tensors_new(list, home);
    double seconds[LEGS][TRIPS];
    for (size_t trip = 0; trip < trips; trip++) {
        if (trip > 0)
            tensors_scatter(&tensors, home);
        tensors_write(&tensors);
        seconds[OUT][trip] = tensors_flush(&tensors, away);
        seconds[BACK][trip] = tensors_flush(&tensors, home);
    }
    for (size_t leg = 0; leg < LEGS; leg++)
        medians[leg] = median_of(seconds[leg], trips);
    tensors_check(&tensors, tensors.version, "xm_flush");
    tensors_free(&tensors);
    succeed(xm_pool_free(home));
    succeed(xm_pool_free(away));
}

static void print_row(Table *table, const List *large, const char *leg, double once, double tenfold) {
    double slowdown = tenfold / COPIES / once;
    table_cell(table, "%s", large->name);
    table_cell(table, "%zu", large->count);
    table_cell(table, "%.0f", (double)large->bytes / 1e6);
    table_cell(table, "%s", leg);
    table_microseconds(table, once);
    table_microseconds(table, tenfold);
    table_cell(table, "%.2f", slowdown);
    if (large->bytes / COPIES >= least_bytes_with_target)
        table_cell(table, "%.1f: %s", most_slowdown, verdict(slowdown <= most_slowdown));
    else
        table_cell(table, "-");
}

static void print_rows(Table *table, const List *list) {
    List large = list_repeated(list, COPIES);
    for (const Route *route = routes; route < routes + sizeof routes / sizeof *routes; route++) {
        if (route->away >= xm_gpu_count())
            continue;
        double once[LEGS];
        double tenfold[LEGS];
        measure(list, route, TRIPS, once);
        measure(&large, route, LARGE_TRIPS, tenfold);
        for (size_t leg = 0; leg < LEGS; leg++)
            print_row(table, &large, route->names[leg], once[leg], tenfold[leg]);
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
