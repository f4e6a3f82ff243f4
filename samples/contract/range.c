#include "range.h"

#include <math.h>
#include <stdlib.h>

double largest_magnitude(const double *numbers, size_t count) {
    double largest = 0;
    for (size_t i = 0; i < count; i++)
        largest = isnan(numbers[i]) ? INFINITY : fmax(largest, fabs(numbers[i]));
    return largest;
}

bool is_real(const Jet *jet) {
    for (const JetTensor *tensor = jet->tensors; tensor < jet->tensors + jet->tensor_count; tensor++)
        for (size_t i = 0; i < tensor->count; i++)
            if (tensor->values[2 * i + 1] != 0)
                return false;
    return true;
}

/* What a tensor multiplies the value by, if its terms have one phase or else random ones. It has its share of
 * each of its labels' sums. */
static double log_usual_factor(const Jet *jet, const JetTensor *tensor, const int32_t *labels) {
    double log_terms = 0;
    for (int axis = 0; axis < tensor->shape.rank; axis++) {
        const JetLabel *label = &jet->labels[labels[axis]];
        log_terms += label->uses > 1 ? log2((double)label->length) / (double)label->uses : 0;
    }
    double sums[2] = {0};
    double squares = 0;
    for (size_t i = 0; i < 2 * tensor->count; i++) {
        sums[i % 2] += tensor->values[i];
        squares += tensor->values[i] * tensor->values[i];
    }
    return fmax(log2(hypot(sums[0], sums[1]) / (double)tensor->count) + log_terms,
                (log2(squares / (double)tensor->count) + log_terms) / 2);
}

double log_expected_value(const Jet *jet) {
    double largest_term = 0;
    double usual = 0;
    const int32_t *labels = jet->axes;
    for (const JetTensor *tensor = jet->tensors; tensor < jet->tensors + jet->tensor_count; tensor++) {
        largest_term += log2(largest_magnitude(tensor->values, 2 * tensor->count));
        usual += log_usual_factor(jet, tensor, labels);
        labels += tensor->shape.rank;
    }
    return fmax(largest_term, usual);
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

/* Adds to each index of an axis the logarithm of its largest part, doubled. `run` parts lie together. */
static void weigh_indices(const JetTensor *tensor, size_t length, size_t run, double *weights) {
    for (size_t index = 0; index < length; index++) {
        double largest = 0;
        for (size_t start = index * run; start < 2 * tensor->count; start += length * run)
            largest = fmax(largest, largest_magnitude(tensor->values + start, run));
        weights[index] += fmin(log2(2 * largest), 0);
    }
}

/* A label's indices have their weights from starts[label] on. */
static void weigh_labels(const Jet *jet, const size_t *starts, double *weights) {
    const int32_t *label = jet->axes;
    for (const JetTensor *tensor = jet->tensors; tensor < jet->tensors + jet->tensor_count; tensor++) {
        size_t run = 2 * tensor->count;
        for (int axis = 0; axis < tensor->shape.rank; axis++, label++) {
            size_t length = (size_t)tensor->shape.dim[axis];
            run /= length;
            weigh_indices(tensor, length, run, weights + starts[*label]);
        }
    }
}

static int larger_first(const void *a, const void *b) {
    return (*(const double *)a < *(const double *)b) - (*(const double *)a > *(const double *)b);
}

/* Each label's spread takes the place of an earlier weight. */
static double add_widest(const Jet *jet, const size_t *starts, double *weights, size_t labels) {
    for (size_t label = 0; label < jet->label_count; label++) {
        double heaviest = -INFINITY;
        for (size_t i = starts[label]; i < starts[label + 1]; i++)
            heaviest = fmax(heaviest, weights[i]);
        weights[label] = -heaviest;
    }
    qsort(weights, jet->label_count, sizeof *weights, larger_first);
    double spread = 0;
    for (size_t i = 0; i < labels && i < jet->label_count; i++)
        spread += weights[i];
    return spread;
}

double weights_spread(const Jet *jet, size_t labels) {
    size_t *starts = calloc(jet->label_count + 1, sizeof *starts);
    for (size_t label = 0; starts && label < jet->label_count; label++)
        starts[label + 1] = starts[label] + (size_t)jet->labels[label].length;
    double *weights = starts ? calloc(starts[jet->label_count] + 1, sizeof *weights) : NULL;
    if (weights)
        weigh_labels(jet, starts, weights);
    double spread = weights ? add_widest(jet, starts, weights, labels) : INFINITY;
    free(weights);
    free(starts);
    return spread;
}
