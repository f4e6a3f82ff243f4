/* xm_flush between host and GPU, against the limit of the bus and the other ways to move a list. */
#include <getopt.h>
#include <stdlib.h>
#include <string.h>

#include "cell.h"
#include "common/fail.h"
#include "contents.h"
#include "report.h"

static const char usage[] = "usage: bench-flush [OPTION]... LIST...\n"
                            "  --way up|down                     only this direction\n"
                            "  --side packed|scattered|pageable  only this host side; may be repeated\n"
                            "  --no-peers                        only xmem and the limit\n"
                            "  --seconds S                       time for each median (0.1)\n"
                            "  --torch FILE                      show these results of bench/torch_flush.py";

typedef struct {
    unsigned directions, sides; /* a bit for each one chosen; none means all */
    bool peers;
    double budget;
    const char *torch_path;
} Options;

static unsigned bit_of_name(const char *name, const char *const *names, unsigned count) {
    for (unsigned i = 0; i < count; i++)
        if (strcmp(name, names[i]) == 0)
            return 1U << i;
    fail("\"%s\" is not a choice\n%s", name, usage);
}

static bool is_chosen(unsigned bits, unsigned which) {
    return bits == 0 || (bits >> which & 1);
}

static double parse_seconds(const char *text) {
    char *end = NULL;
    double seconds = strtod(text, &end);
    if (*end != '\0' || !(seconds > 0))
        fail("\"%s\" is not a time in seconds", text);
    return seconds;
}

static Options parse_options(int argc, char **argv) {
    static const struct option known[] = {
        {"way", required_argument, NULL, 'w'},
        {"side", required_argument, NULL, 's'},
        {"no-peers", no_argument, NULL, 'n'},
        {"seconds", required_argument, NULL, 'b'},
        {"torch", required_argument, NULL, 't'},
        {"help", no_argument, NULL, 'h'},
        {NULL},
    };
    Options options = {.peers = true, .budget = 0.1};
    for (int option; (option = getopt_long(argc, argv, "", known, NULL)) != -1;) {
        switch (option) {
        case 'w':
            options.directions |= bit_of_name(optarg, direction_names, DIRECTION_COUNT);
            break;
        case 's':
            options.sides |= bit_of_name(optarg, side_names, SIDE_COUNT);
            break;
        case 'n':
            options.peers = false;
            break;
        case 'b':
            options.budget = parse_seconds(optarg);
            break;
        case 't':
            options.torch_path = optarg;
            break;
        case 'h':
            puts(usage);
            exit(EXIT_SUCCESS);
        default:
            fail("%s", usage);
        }
    }
    return options;
}

static Rig rig_new(double budget) {
    Rig rig = {
        .gpu = list_pool_new(GPU_ID, XM_PLAIN),
        .pinned = list_pool_new(XM_CPU, XM_PINNED),
        .pageable = list_pool_new(XM_CPU, XM_PLAIN),
        .budget = budget,
    };
    CUDA(cudaStreamCreateWithFlags(&rig.stream, cudaStreamNonBlocking));
    return rig;
}

static void rig_free(Rig *rig) {
    CUDA(cudaStreamDestroy(rig->stream));
    succeed(xm_pool_free(rig->gpu));
    succeed(xm_pool_free(rig->pinned));
    succeed(xm_pool_free(rig->pageable));
}

/* Measures the chosen sides of one list in one direction. */
static void run_sides(Cell cell, const Options *options, Report *report) {
    Times times = {.limit = measure_limit(&cell)};
    for (cell.side = 0; cell.side < SIDE_COUNT; cell.side++) {
        if (!is_chosen(options->sides, cell.side))
            continue;
        times.xmem = measure_xmem(&cell);
        if (options->peers)
            measure_peers(&cell, times.peers);
        report_cell(report, &cell, &times);
    }
}

static void run_lists(const List *lists, size_t count, const Options *options) {
    size_t largest_span = 0;
    for (size_t i = 0; i < count; i++)
        largest_span = lists[i].span > largest_span ? lists[i].span : largest_span;
    contents_start(largest_span);
    Rig rig = rig_new(options->budget);

    Report report = report_begin(options->torch_path);
    for (size_t i = 0; i < count; i++)
        for (Direction direction = 0; direction < DIRECTION_COUNT; direction++)
            if (is_chosen(options->directions, direction))
                run_sides((Cell){&rig, &lists[i], direction}, options, &report);
    report_end(&report);

    rig_free(&rig);
    contents_stop();
}

int main(int argc, char **argv) {
    Options options = parse_options(argc, argv);
    size_t list_count = (size_t)(argc - optind);
    List *lists = lists_read(argv + optind, list_count);
    if (gpu_begin_section("Flush between host and GPU"))
        run_lists(lists, list_count, &options);
    lists_free(lists, list_count);
    return 0;
}
