#include "range.h"

#include <math.h>
#include <stdlib.h>

double largest_magnitude(const double *numbers, size_t count) {
    double largest = 0;
    for (size_t i = 0; i < count; i++)
        largest = isnan(numbers[i]) ? INFINITY : fmax(largest, fabs(numbers[i]));
    return largest;
}

int64_t strip_exponents(Jet *jet) {
    int64_t stripped = 0;
    for (JetTensor *tensor = jet->tensors; tensor < jet->tensors + jet->tensor_count; tensor++) {
        int exponent = 0;
        frexp(largest_magnitude(tensor->values, 2 * tensor->count), &exponent);
        for (size_t i = 0; i < 2 * tensor->count; i++)
            tensor->values[i] = ldexp(tensor->values[i], -exponent);
        stripped += exponent;
    }
    return stripped;
}

/* An index weighs as much as its largest part. One that has only zeros loses nothing. `run` parts lie
 * together. */
static double spread_along(const JetTensor *tensor, size_t length, size_t run) {
    double lightest = 1;
    for (size_t index = 0; index < length; index++) {
        double weight = 0;
        for (size_t start = index * run; start < 2 * tensor->count; start += length * run)
            weight = fmax(weight, largest_magnitude(tensor->values + start, run));
        lightest = weight > 0 ? fmin(lightest, 2 * weight) : lightest;
    }
    return -log2(lightest);
}

static int larger_first(const void *a, const void *b) {
    return (*(const double *)a < *(const double *)b) - (*(const double *)a > *(const double *)b);
}

/* A vector's label is soon summed, and its small elements are often only the rounding errors of zeros. */
double weights_spread(const Jet *jet, size_t labels) {
    double *spreads = calloc(jet->label_count + 1, sizeof *spreads);
    if (!spreads)
        return INFINITY;
    const int32_t *label = jet->axes;
    for (const JetTensor *tensor = jet->tensors; tensor < jet->tensors + jet->tensor_count; tensor++) {
        size_t run = 2 * tensor->count;
        for (int axis = 0; axis < tensor->shape.rank; axis++, label++) {
            size_t length = (size_t)tensor->shape.dim[axis];
            run /= length;
            if (tensor->shape.rank > 1)
                spreads[*label] = fmax(spreads[*label], spread_along(tensor, length, run));
        }
    }
    qsort(spreads, jet->label_count, sizeof *spreads, larger_first);
    double spread = 0;
    for (size_t i = 0; i < labels && i < jet->label_count; i++)
        spread += spreads[i];
    free(spreads);
    return spread;
}
