/* xmem replay: what a pool makes of a trace. */
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "command.h"
#include "plot.h"
#include "text.h"
#include "units.h"

enum { STEP = 256 };

static const char help[] =
    "usage: xmem replay TRACE [--device N] [--limit SIZE] [--plot FILE.svg]\n"
    "\n"
    "Makes the trace's requests of a new pool, and prints the memory and the time that they take.\n"
    "In a trace, the line `a ID BYTES` allocates and `f ID` frees. XMEM_TRACE=FILE makes any program\n"
    "that uses xmem record one.\n"
    "\n"
    "  --device N       a GPU's number, or cpu, which is the default\n"
    "  --limit SIZE     the most that the pool may hold, such as 2GiB, 1.5GB, 512M or 4096\n"
    "  --plot FILE.svg  draws the blocks by address over time, also when the replay fails\n";

typedef struct {
    const char *trace_path, *plot_path;
    int dev_id;
    size_t limit; /* 0 for none */
} Options;

/* ---- the command line ---- */

static bool parse_device(const char *text, int *dev_id) {
    if (strcmp(text, "cpu") == 0) {
        *dev_id = XM_CPU;
        return true;
    }
    char *end = NULL;
    long number = strtol(text, &end, 10);
    *dev_id = (int)number;
    return end != text && *end == '\0' && number >= XM_CPU && number <= INT_MAX;
}

static bool is_same_file(const char *one, const char *other) {
    struct stat a;
    struct stat b;
    return stat(one, &a) == 0 && stat(other, &b) == 0 && a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

static Outcome parse_options(int argc, char **argv, Options *options) {
    static const struct option known[] = {
        {"device", required_argument, NULL, 'd'},
        {"limit", required_argument, NULL, 'l'},
        {"plot", required_argument, NULL, 'p'},
        {NULL},
    };
    for (int option; (option = next_option(argc, argv, known)) != -1;) {
        switch (option) {
        case 'd':
            if (!parse_device(optarg, &options->dev_id))
                return complain(REFUSED, "--device takes a GPU's number or cpu, not \"%s\"", optarg);
            break;
        case 'l':
            if (!parse_size(optarg, &options->limit) || options->limit == 0)
                return complain(REFUSED, "--limit takes a size such as 2GiB, 1.5GB, 512M or 4096, not \"%s\"",
                                optarg);
            break;
        case 'p':
            options->plot_path = optarg;
            break;
        default:
            return REFUSED;
        }
    }
    if (argc - optind != 1)
        return complain(REFUSED, "replay takes one trace; see xmem replay --help");
    options->trace_path = argv[optind];
    if (options->plot_path && is_same_file(options->plot_path, options->trace_path))
        return complain(REFUSED, "%s: the plot would overwrite the trace", options->plot_path);
    return DONE;
}

/* ---- the results ---- */

static Label device_label(int dev_id) {
    Label label = {"the host"};
    if (dev_id != XM_CPU)
        snprintf(label.text, sizeof label.text, "GPU %d", dev_id);
    return label;
}

static void print_bytes(const char *name, size_t bytes) {
    printf("%-17s%zu bytes (%s)\n", name, bytes, size_label(bytes).text);
}

static void print_figures(const Options *options, const Player *player) {
    size_t live = xm_pool_stat(player->pool, XM_PEAK_LIVE_BYTES);
    size_t reserved = xm_pool_stat(player->pool, XM_PEAK_RESERVED_BYTES);
    text_print(stdout, options->trace_path);
    printf(": %zu events on %s\n", player->done, device_label(options->dev_id).text);
    if (options->limit)
        print_bytes("limit", options->limit);
    print_bytes("peak live", live);
    print_bytes("peak reserved", reserved);
    printf("reserved / live  %.3f\n", (double)reserved / (double)live);
    printf("system calls     %zu\n", xm_pool_stat(player->pool, XM_SYSTEM_CALLS));
    printf("time per call    %.0f ns (%s in all)\n", player->seconds * 1e9 / (double)player->done,
           seconds_label(player->seconds).text);
}

/* A file is replaced in one step. A pipe or a terminal can only be written to. */
static Outcome save_text(const char *path, const char *text) {
    struct stat status;
    if (stat(path, &status) != 0 || S_ISREG(status.st_mode))
        return xm_save_bytes(path, text, strlen(text)) == XM_OK ? DONE
                                                                : complain(FAILED, "%s", xm_last_error());
    FILE *stream = fopen(path, "w");
    bool written = stream && fputs(text, stream) != EOF;
    if (stream)
        written &= fclose(stream) == 0;
    return written ? DONE : complain(FAILED, "%s: %s", path, strerror(errno));
}

static Outcome draw(const Options *options, const Player *player, const History *history) {
    size_t live = xm_pool_stat(player->pool, XM_PEAK_LIVE_BYTES);
    size_t reserved = xm_pool_stat(player->pool, XM_PEAK_RESERVED_BYTES);
    char limit[64] = "no limit";
    if (options->limit)
        snprintf(limit, sizeof limit, "limit %s", size_label(options->limit).text);
    char verdict[64];
    if (player->done < player->trace->event_count)
        snprintf(verdict, sizeof verdict, "fails at line %zu", player->trace->events[player->done].line);
    else
        snprintf(verdict, sizeof verdict, "reserved / live %.3f", (double)reserved / (double)live);
    char subtitle[320];
    snprintf(subtitle, sizeof subtitle, "%s events on %s · %s · peak live %s · peak reserved %s · %s",
             count_label(player->trace->event_count).text, device_label(options->dev_id).text, limit,
             size_label(live).text, size_label(reserved).text, verdict);

    Plot plot = {basename(options->trace_path), subtitle, player, history, STEP, options->limit};
    char *svg = plot_draw(&plot);
    Outcome outcome = svg ? save_text(options->plot_path, svg) : complain(FAILED, "%s", strerror(ENOMEM));
    free(svg);
    return outcome;
}

/* ---- the replay ---- */

static Outcome play_and_report(const Options *options, Player *player) {
    History history;
    Outcome outcome = DONE;
    if (history_record(&history, player) == XM_OK)
        print_figures(options, player);
    else
        outcome = complain(FAILED, "%s:%zu: %s", options->trace_path,
                           player->trace->events[player->done].line, xm_last_error());
    if (options->plot_path && draw(options, player, &history) != DONE)
        outcome = FAILED;
    return outcome;
}

static Outcome replay(const Options *options, const Trace *trace, void **addresses) {
    XMem *pool = xm_pool_new(options->dev_id, XM_POOL_OPTIONS(.limit = options->limit, .step = STEP));
    if (!pool)
        return complain(FAILED, "%s", xm_last_error());
    Player player = {trace, pool, addresses};
    Outcome outcome = play_and_report(options, &player);
    if (player_rewind(&player) != XM_OK || xm_pool_free(pool) != XM_OK)
        return complain(FAILED, "%s", xm_last_error());
    return outcome;
}

static Outcome run(int argc, char **argv) {
    Options options = {.dev_id = XM_CPU};
    Outcome outcome = parse_options(argc, argv, &options);
    if (outcome != DONE)
        return outcome;

    Trace trace;
    TraceProblem problem;
    if (!trace_read(options.trace_path, &trace, &problem))
        return complain(REFUSED, "%s", problem.text);
    void **addresses = calloc(trace.block_count, sizeof *addresses);
    outcome = addresses ? replay(&options, &trace, addresses) : complain(FAILED, "%s", strerror(ENOMEM));
    free(addresses);
    trace_free(&trace);
    return outcome;
}

const Command replay_command = {"replay", "plays an allocation trace on a pool, and draws it", help, run};
