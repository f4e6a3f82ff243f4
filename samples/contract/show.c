#include "show.h"

#include <errno.h>
#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "../transformer/complain.h"

double seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

void show_plan(const Jet *jet, const XEinsumInfo *plan, size_t given_steps, double seconds) {
    const char *whose = given_steps == plan->step_count ? "the file's"
                        : given_steps > 0               ? "begun by the file"
                                                        : "its own";
    printf("path     %s, %zu steps, planned in %.3g s\n", whose, plan->step_count, seconds);
    printf("slices   %" PRId64 "%s", plan->slices, plan->sliced_count > 0 ? ", of the labels" : "");
    for (const XSlicedLabel *sliced = plan->sliced; sliced < plan->sliced + plan->sliced_count; sliced++) {
        printf(" %s", jet->labels[sliced->label].name);
        if (sliced->parts < jet->labels[sliced->label].length)
            printf("/%" PRId64, sliced->parts);
    }
    printf("\ncost     %.4g multiply-adds", plan->multiply_adds);
    if (plan->slices > 1)
        printf(", of which the slices share %.3g", plan->shared_multiply_adds);
    printf("\nmemory   %.2f MiB at most; the largest tensor has 2^%.3g elements\n", plan->peak_bytes / 0x1p20,
           log2(plan->largest));
    fflush(stdout);
}

/* A terminal has one line that changes. A log gets ever fewer. */
bool show_progress(void *meter, size_t done, size_t total) {
    Meter *own = meter;
    bool is_terminal = isatty(STDERR_FILENO);
    double now = seconds_now();
    double spent = now - own->start;
    if (done < total && now - own->shown < (is_terminal ? 0.2 : fmin(1 + spent / 4, 60)))
        return true;
    own->shown = now;
    fprintf(stderr, "%sprogress %.1f%% after %.1f s", is_terminal ? "\r\033[K" : "",
            floor(1000 * (double)done / (double)total) / 10, spent);
    if (done > 0 && done < total)
        fprintf(stderr, ", about %.0f s left", spent * (double)(total - done) / (double)done);
    if (!is_terminal || done == total)
        fputc('\n', stderr);
    return true;
}

static void show_indices(const XShape *shape, size_t index) {
    size_t indices[XM_MAX_RANK];
    for (int axis = shape->rank - 1; axis >= 0; axis--) {
        indices[axis] = index % (size_t)shape->dim[axis];
        index /= (size_t)shape->dim[axis];
    }
    for (int axis = 0; axis < shape->rank; axis++)
        printf("%zu ", indices[axis]);
}

/* Beyond the range of a long double, logarithms give as many digits as single precision has. */
static void show_part(double part, const Value *value, char end) {
    if (part == 0 || llabs(value->exponent) <= LDBL_MAX_EXP - DBL_MAX_EXP - DBL_MANT_DIG) {
        printf("%.*Lg%c", value->digits, part == 0 ? 0 : scalblnl(part, value->exponent), end);
        return;
    }
    long double power = log10l(fabs(part)) + log10l(2) * (long double)value->exponent;
    long double whole = floorl(power + 1e-11L); /* so that 10 is never the digits */
    printf("%.*Lge%+.0Lf%c", FLT_DECIMAL_DIG, copysignl(powl(10, power - whole), part), whole, end);
}

bool show_value(const Value *value) {
    for (size_t i = 0; i < value->count; i++) {
        show_indices(&value->shape, i);
        show_part(value->parts[2 * i], value, ' ');
        show_part(value->parts[2 * i + 1], value, '\n');
    }
    return (fflush(stdout) == 0 && !ferror(stdout)) ||
           complain("the value cannot be written: %s", strerror(errno));
}
