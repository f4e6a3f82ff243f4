/* What the user sees: the plan and the value on standard output, and the progress on standard error. */
#ifndef CONTRACT_SHOW_H
#define CONTRACT_SHOW_H

#include "jet.h"

double seconds_now(void);

void show_plan(const Jet *jet, const XEinsumInfo *plan, size_t given_steps, double seconds);

typedef struct {
    double start, shown; /* times */
} Meter;

/* An XProgress for a Meter. */
bool show_progress(void *meter, size_t done, size_t total);

/* Numbers that stand for themselves times 2^exponent. */
typedef struct {
    XShape shape;
    size_t count;
    double *parts; /* real and imaginary in turn */
    int64_t exponent;
    int digits;
} Value;

bool show_value(const Value *value);

#endif
