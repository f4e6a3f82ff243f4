/* The map of blocks is a grid with a column for each snapshot. A block is drawn over the cells whose middle
 * it holds, so the picture is as full as the pool was, and the grid bounds the size of the file. */
#include "plot.h"

#include <math.h>
#include <stdlib.h>

#include "text.h"
#include "units.h"

enum { LEFT = 84, WIDTH = MOST_SNAPSHOTS, RIGHT = LEFT + WIDTH, PAGE_WIDTH = RIGHT + 32, PAGE_HEIGHT = 690 };
enum { MAP_TOP = 104, MAP_HEIGHT = 360, MAP_ROWS = 2 * MAP_HEIGHT, CHART_TOP = 510, CHART_HEIGHT = 124 };
enum { LIFETIMES = 5, SHADES = 3 };

/* The page has its own ground, so it is readable on any other, whichever scheme the viewer picks. */
static const char style[] =
    "text{font:13px system-ui,'Segoe UI',Helvetica,Arial,sans-serif;fill:#59636e}\n"
    ".title{font-size:20px;font-weight:600}.heading{font-weight:600}.title,.heading{fill:#1f2328}\n"
    ".middle{text-anchor:middle}.end{text-anchor:end}\n"
    ".page{fill:#fff;stroke:#d1d9e0}.panel{fill:#f6f8fa}.rule{fill:none;stroke:#d1d9e0}\n"
    ".life0{fill:#f2b134}.life1{fill:#e8703a}.life2{fill:#2a9d8f}.life3{fill:#3a78c9}.life4{fill:#6f58a8}\n"
    ".shade1{opacity:.84}.shade2{opacity:.68}\n"
    ".live{fill:#66788c}.reserved{fill:#c3cedb}.limit{fill:none;stroke:#e5484d;stroke-width:1.5;"
    "stroke-dasharray:6 4}\n"
    "@media(prefers-color-scheme:dark){\n"
    "text{fill:#9198a1}.title,.heading{fill:#f0f6fc}.page{fill:#0d1117;stroke:#3d444d}.panel{fill:#151b23}"
    ".rule{stroke:#3d444d}.life3{fill:#4d8fe6}.life4{fill:#9179d1}.live{fill:#8fa1b5}.reserved{fill:#3f4b5b}"
    "\n"
    "}\n";

/* ---- addresses ---- */

typedef struct {
    const TraceBlock *block;
    size_t begin, end;
} Extent;

static int compare_extents(const void *left, const void *right) {
    const Extent *a = left;
    const Extent *b = right;
    if (a->begin != b->begin)
        return a->begin > b->begin ? 1 : -1;
    return (a->block > b->block) - (a->block < b->block);
}

/* Lists the blocks that were allocated, by address. Returns their number. */
static size_t list_extents(const Plot *plot, Extent *extents) {
    const Trace *trace = plot->player->trace;
    size_t count = 0;
    for (; count < trace->block_count && trace->blocks[count].allocated < plot->player->done; count++) {
        const TraceBlock *block = &trace->blocks[count];
        size_t begin = (uintptr_t)plot->player->addresses[count];
        size_t steps = block->bytes ? (block->bytes + plot->step - 1) / plot->step : 1;
        extents[count] = (Extent){block, begin, begin + steps * plot->step};
    }
    qsort(extents, count, sizeof *extents, compare_extents);
    return count;
}

/* Turns addresses into offsets that leave out what no block ever used, since a pool's segments may lie
 * terabytes apart. Returns the end of the last. */
static size_t close_gaps(Extent *extents, size_t count) {
    size_t left_out = 0;
    size_t span = 0;
    for (Extent *extent = extents; extent < extents + count; extent++) {
        if (extent->begin - left_out > span)
            left_out = extent->begin - span;
        extent->begin -= left_out;
        extent->end -= left_out;
        if (extent->end > span)
            span = extent->end;
    }
    return span;
}

/* ---- axes and legends ---- */

static void put_text(FILE *svg, const char *class, double x, double y, const char *text) {
    fprintf(svg, "<text class=\"%s\" x=\"%.0f\" y=\"%.0f\">%s</text>\n", class, x, y, text);
}

static void put_box(FILE *svg, const char *class, int x, int y, int width, int height) {
    fprintf(svg, "<rect class=\"%s\" x=\"%d\" y=\"%d\" width=\"%d\" height=\"%d\"/>\n", class, x, y, width,
            height);
}

static void put_key(FILE *svg, const char *class, int x, int baseline, const char *text) {
    put_box(svg, class, x, baseline - 11, 12, 12);
    put_text(svg, "key", x + 17, baseline, text);
}

/* The least of 1, 2 or 5 times a power of ten that cuts `span` into at most `most` parts. */
static double tick_distance(double span, int most) {
    double least = span / most;
    double power = pow(10, floor(log10(least)));
    if (least > 5 * power)
        return 10 * power;
    return least > 2 * power ? 5 * power : 2 * power;
}

/* Draws a panel whose height stands for `span` bytes. */
static void draw_panel(FILE *svg, const char *heading, int top, int height, size_t span) {
    put_text(svg, "heading", LEFT, top - 10, heading);
    put_box(svg, "panel", LEFT, top, WIDTH, height);
    Unit unit = unit_for(span);
    double units = (double)span / (double)unit.bytes;
    double distance = tick_distance(units, height / 30);
    for (int tick = 0; tick * distance <= units; tick++) {
        double y = round(top + height * (1 - tick * distance / units));
        fprintf(svg, "<path class=\"rule\" d=\"M%d %.1fH%d\"/>\n", LEFT - 5, y + 0.5, RIGHT);
        fprintf(svg, "<text class=\"end\" x=\"%d\" y=\"%.0f\">%g %s</text>\n", LEFT - 9, y + 5,
                tick * distance, unit.name);
    }
}

static void draw_time_axis(FILE *svg, size_t events) {
    const int bottom = CHART_TOP + CHART_HEIGHT;
    size_t distance = (size_t)fmax(1, tick_distance((double)events, 10));
    for (size_t event = 0; event <= events; event += distance) {
        double x = LEFT + WIDTH * (double)event / (double)events;
        fprintf(svg, "<path class=\"rule\" d=\"M%.1f %dv5M%.1f %dv5\"/>\n", x, MAP_TOP + MAP_HEIGHT, x,
                bottom);
        put_text(svg, "middle", x, bottom + 20, count_label(event).text);
    }
    put_text(svg, "middle", (LEFT + RIGHT) / 2.0, bottom + 41, "Time, in events: allocations and frees");
}

/* Begins a group in which x counts snapshots, and y runs up from the foot of a panel to `rows`. */
static void begin_grid(FILE *svg, const History *history, int top, int height, int rows) {
    fprintf(svg, "<g transform=\"translate(%d %d) scale(%g %g)\">\n", LEFT, top + height,
            (double)WIDTH / (double)history->stretches, -(double)height / rows);
}

static long row_of(size_t bytes, size_t span) {
    return lround((double)bytes / (double)span * MAP_ROWS);
}

/* ---- the map of blocks ---- */

/* The number of digits, less one, in the count of events that the block lives through. */
static int lifetime_of(const Trace *trace, const TraceBlock *block) {
    size_t events = (block->freed == NEVER_FREED ? trace->event_count : block->freed) - block->allocated;
    return (int)fmin(log10((double)events), LIFETIMES - 1);
}

/* Neighbours were mostly allocated one after the other, so shades that take turns tell them apart. */
static int shade_of(const Trace *trace, const TraceBlock *block) {
    return (int)((block - trace->blocks) % SHADES);
}

static void draw_block(FILE *svg, const History *history, const Extent *extent, size_t span) {
    size_t x = history_first_after(history, extent->block->allocated);
    size_t width = history_first_after(history, extent->block->freed) - x;
    long y = row_of(extent->begin, span);
    long height = row_of(extent->end, span) - y;
    if (width > 0 && height > 0)
        fprintf(svg, "M%zu %ldh%zuv%ldh-%zuz", x, y, width, height, width);
}

static void draw_map(FILE *svg, const Plot *plot, Extent *extents) {
    static const char *const lifetimes[LIFETIMES] = {"1–9", "10–99", "100–999", "1,000–9,999", "more"};
    static const int key_x[LIFETIMES] = {RIGHT - 376, RIGHT - 322, RIGHT - 252, RIGHT - 166, RIGHT - 54};
    const Trace *trace = plot->player->trace;
    size_t count = list_extents(plot, extents);
    size_t used = count > 0 ? close_gaps(extents, count) : plot->step;
    size_t span = used + used / 32;

    draw_panel(svg, "Blocks by address", MAP_TOP, MAP_HEIGHT, span);
    put_text(svg, "end", key_x[0] - 12, MAP_TOP - 10, "Lifetime in events");
    for (int lifetime = 0; lifetime < LIFETIMES; lifetime++) {
        char class[16];
        snprintf(class, sizeof class, "life%d", lifetime);
        put_key(svg, class, key_x[lifetime], MAP_TOP - 10, lifetimes[lifetime]);
    }

    begin_grid(svg, plot->history, MAP_TOP, MAP_HEIGHT, MAP_ROWS);
    for (int colour = 0; colour < LIFETIMES * SHADES; colour++) {
        int lifetime = colour / SHADES;
        int shade = colour % SHADES;
        fprintf(svg, "<path class=\"life%d shade%d\" d=\"", lifetime, shade);
        for (const Extent *extent = extents; extent < extents + count; extent++)
            if (shade_of(trace, extent->block) == shade && lifetime_of(trace, extent->block) == lifetime)
                draw_block(svg, plot->history, extent, span);
        fputs("\"/>\n", svg);
    }
    fputs("</g>\n", svg);
}

/* ---- the chart of bytes ---- */

static void draw_area(FILE *svg, const History *history, bool reserved, size_t span) {
    fprintf(svg, "<path class=\"%s\" d=\"M0 0", reserved ? "reserved" : "live");
    long level = 0;
    for (size_t x = 0; x < history->count; x++) {
        const Snapshot *snapshot = &history->snapshots[x];
        long y = row_of(reserved ? snapshot->reserved_bytes : snapshot->live_bytes, span);
        if (y != level)
            fprintf(svg, "H%zuV%ld", x, y);
        level = y;
    }
    fprintf(svg, "H%zuV0z\"/>\n", history->count);
}

static void draw_chart(FILE *svg, const Plot *plot) {
    size_t peak = xm_pool_stat(plot->player->pool, XM_PEAK_RESERVED_BYTES);
    bool shows_limit = plot->limit > 0 && plot->limit / 2 <= peak;
    size_t highest = shows_limit ? plot->limit : peak;
    size_t span = highest + highest / 12 + plot->step;

    draw_panel(svg, "Bytes in the pool", CHART_TOP, CHART_HEIGHT, span);
    put_key(svg, "live", RIGHT - 252, CHART_TOP - 10, "live");
    put_key(svg, "reserved", RIGHT - 194, CHART_TOP - 10, "reserved from the system");
    begin_grid(svg, plot->history, CHART_TOP, CHART_HEIGHT, MAP_ROWS);
    draw_area(svg, plot->history, true, span);
    draw_area(svg, plot->history, false, span);
    fputs("</g>\n", svg);

    if (shows_limit) {
        double y = CHART_TOP + CHART_HEIGHT * (1 - (double)plot->limit / (double)span);
        fprintf(svg, "<path class=\"limit\" d=\"M%d %.1fH%dM%d %dh18\"/>\n", LEFT, y, RIGHT, RIGHT - 322,
                CHART_TOP - 15);
        put_text(svg, "key", RIGHT - 299, CHART_TOP - 10, "limit");
    }
}

/* ---- the page ---- */

static void draw_page(FILE *svg, const Plot *plot, Extent *extents) {
    enum { LONGEST_TITLE = 64, LONGEST_SUBTITLE = 150 };
    fprintf(svg,
            "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"%d\" viewBox=\"0 0 %d %d\" "
            "role=\"img\">\n<title>A pool's blocks by address over time</title>\n<style>\n%s</style>\n",
            PAGE_WIDTH, PAGE_HEIGHT, PAGE_WIDTH, PAGE_HEIGHT, style);
    fprintf(svg, "<rect class=\"page\" x=\".5\" y=\".5\" width=\"%d\" height=\"%d\" rx=\"8\"/>\n",
            PAGE_WIDTH - 1, PAGE_HEIGHT - 1);
    fprintf(svg, "<text class=\"title\" x=\"%d\" y=\"38\">", LEFT);
    text_print_xml(svg, plot->title, LONGEST_TITLE);
    fprintf(svg, "</text>\n<text x=\"%d\" y=\"60\">", LEFT);
    text_print_xml(svg, plot->subtitle, LONGEST_SUBTITLE);
    fputs("</text>\n", svg);

    draw_map(svg, plot, extents);
    draw_chart(svg, plot);
    draw_time_axis(svg, plot->player->trace->event_count);
    fputs("</svg>\n", svg);
}

char *plot_draw(const Plot *plot) {
    char *text = NULL;
    size_t bytes = 0;
    Extent *extents = calloc(plot->player->trace->block_count, sizeof *extents);
    FILE *svg = extents ? open_memstream(&text, &bytes) : NULL;
    bool drawn = false;
    if (svg) {
        draw_page(svg, plot, extents);
        drawn = !ferror(svg);
        drawn &= fclose(svg) == 0;
    }
    free(extents);
    if (drawn)
        return text;
    free(text);
    return NULL;
}
