/* The spill schedule alone, with no device: the time to plan a pass, and the bytes that the plan moves. */
#include "bound.h"
#include "common/fail.h"
#include "common/host.h"
#include "common/table.h"
#include "common/timing.h"

static const double budget_seconds = 0.1;

typedef struct {
    const Pass *pass;
    size_t budget;
    Schedule schedule;
} Plan;

static double sample_planning(void *context) {
    Plan *plan = context;
    schedule_free(&plan->schedule);
    double start = now();
    if (!schedule_make(&plan->schedule, plan->pass->visits, plan->pass->count, (Budget){plan->budget}))
        fail("no memory for a schedule of %zu visits", plan->pass->count);
    return now() - start;
}

static double bytes_fetched(const Plan *plan) {
    size_t bytes = 0;
    for (size_t i = 0; i < plan->schedule.fetch_count; i++)
        bytes += plan->pass->visits[plan->schedule.fetches[i].visit].bytes;
    return (double)bytes;
}

static double bytes_written_back(const Plan *plan) {
    size_t bytes = 0;
    for (size_t i = 0; i < plan->pass->count; i++)
        if (plan->schedule.leaves[i] && plan->pass->visits[i].changes)
            bytes += plan->pass->visits[i].bytes;
    return (double)bytes;
}

static void print_row(Table *table, const char *name, const Pass *pass, size_t percent) {
    Plan plan = {pass, pass_peak(pass, NULL) / 100 * percent};
    double seconds = median_seconds(sample_planning, &plan, budget_seconds);
    size_t peak = pass_peak(pass, &plan.schedule);
    double fetched = bytes_fetched(&plan);
    double bound = fewest_bytes_fetched(pass, plan.budget);
    if (peak <= plan.budget && fetched < bound)
        fail("%s: the schedule fetches %.0f bytes, below the bound of %.0f", name, fetched, bound);

    table_cell(table, "%s", name);
    table_cell(table, "%zu", pass->count);
    table_cell(table, "%zu%%", percent);
    table_microseconds(table, seconds);
    table_cell(table, "%.0f", seconds * 1e9 / (double)pass->count);
    table_cell(table, "%.3f", (double)peak / (double)plan.budget);
    table_cell(table, "%.2f", bytes_written_back(&plan) / 1e9);
    table_cell(table, "%.2f", fetched / 1e9);
    table_cell(table, "%.2f", bound / 1e9);
    table_cell(table, "%.2fx", fetched / bound);
    schedule_free(&plan.schedule);
}

static void print_rows(Table *table, const char *name, Pass make(size_t size)) {
    for (size_t size = 100; size <= 10000; size *= 10) {
        Pass pass = make(size);
        print_row(table, name, &pass, 75);
        print_row(table, name, &pass, 25);
        pass_free(&pass);
    }
}

int main(void) {
    static const Column columns[] = {{"Pass", -9},    {"Uses", 6},  {"Budget", 6}, {"Planning", 8},
                                     {"ns a use", 8}, {"Peak", 5},  {"Out", 7},    {"In", 7},
                                     {"Bound", 7},    {"Ratio", 6}, {NULL}};
    printf("## The spill schedule\n\n%s.\n", host_description());
    puts("Microseconds to plan a synthetic pass within a share of the memory that it would take. The peak\n"
         "is the plan's, over the budget; a pool evicts any excess on demand. Out and in are the GB that\n"
         "the plan moves in a pass. The bound is what Belady's rule brings in if copies take no time and\n"
         "tensors can be divided.");
    Table table = table_begin(columns);
    print_rows(&table, "inference", pass_of_inference);
    print_rows(&table, "training", pass_of_training);
    print_rows(&table, "random", pass_at_random);
    putchar('\n');
    return 0;
}
