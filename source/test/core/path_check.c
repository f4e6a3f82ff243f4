#include "test/core/path_check.h"

#include <math.h>
#include <string.h>

#include "test/harness.h"

Sketch sketch_begin(size_t most_operands, size_t most_axes, size_t label_count, int64_t length) {
    Sketch sketch = {
        .starts = test_buffer((most_operands + 1) * sizeof(size_t)),
        .labels = test_buffer((most_axes + 1) * sizeof(int32_t)),
        .output = test_buffer((label_count + 1) * sizeof(int32_t)),
        .lengths = test_buffer((label_count + 1) * sizeof(int64_t)),
    };
    sketch.network =
        (PathNetwork){0, sketch.starts, sketch.labels, label_count, sketch.lengths, 0, sketch.output};
    for (size_t label = 0; label < label_count; label++)
        sketch.lengths[label] = length;
    return sketch;
}

void sketch_operand(Sketch *sketch, const int32_t *labels, size_t rank) {
    size_t *start = &sketch->starts[sketch->network.operand_count++];
    memcpy(sketch->labels + *start, labels, rank * sizeof *labels);
    start[1] = *start + rank;
}

Sketch sketch_lattice(int32_t rows, int32_t columns, int64_t length) {
    const size_t sites = (size_t)rows * (size_t)columns;
    Sketch sketch = sketch_begin(sites, 4 * sites, 2 * sites, length);
    for (int32_t site = 0; site < rows * columns; site++) {
        const bool has[] = {site % columns > 0, site % columns < columns - 1, site >= columns,
                            site < (rows - 1) * columns};
        const int32_t bonds[] = {2 * (site - 1), 2 * site, 2 * (site - columns) + 1, 2 * site + 1};
        int32_t labels[4];
        size_t rank = 0;
        for (size_t i = 0; i < 4; i++)
            if (has[i])
                labels[rank++] = bonds[i];
        sketch_operand(&sketch, labels, rank);
    }
    return sketch;
}

Sketch sketch_anything(size_t operands) {
    const size_t label_count = 1 + operands / 2 + random_below(operands);
    const bool has_equal_lengths = random_below(3) == 0;
    Sketch sketch = sketch_begin(operands, 5 * operands, label_count, 2);
    for (size_t label = 0; label < label_count && !has_equal_lengths; label++)
        sketch.lengths[label] = random_between(1, 5);
    bool *is_used = test_buffer(label_count);
    for (size_t i = 0; i < operands; i++) {
        int32_t labels[5];
        const size_t rank = random_below(6);
        for (size_t axis = 0; axis < rank; axis++) {
            labels[axis] = (int32_t)random_below(label_count);
            is_used[labels[axis]] = true;
        }
        sketch_operand(&sketch, labels, rank);
    }
    for (size_t label = label_count; label-- > 0;)
        if (is_used[label] && random_below(label_count) < 2)
            sketch.output[sketch.network.output_count++] = (int32_t)label;
    return sketch;
}

/* ---- running a path in thought ---- */

typedef struct {
    const PathNetwork *network;
    const Path *path;
    bool *has;        /* for each tensor and label, sliced or not */
    int32_t *holders; /* of each label: the live tensors, and the output */
    int64_t *parts;   /* of each label, or 0 */
    double *sizes, *own_sums;
    bool *varies, *is_taken;
} Run;

static bool *labels_of(const Run *run, size_t tensor) {
    return run->has + tensor * run->network->label_count;
}

static void find_holders(Run *run) {
    const PathNetwork *network = run->network;
    for (size_t axis = 0; axis < network->output_count; axis++)
        run->holders[network->output[axis]]++;
    for (size_t i = 0; i < network->operand_count; i++)
        for (size_t at = network->starts[i]; at < network->starts[i + 1]; at++) {
            run->holders[network->labels[at]] += !labels_of(run, i)[network->labels[at]];
            labels_of(run, i)[network->labels[at]] = true;
        }
}

/* Sums the labels that only this tensor has, and finds its size. Gives the product of those summed. */
static double settle(Run *run, size_t tensor) {
    bool *has = labels_of(run, tensor);
    double summed = run->sizes[tensor] = 1;
    for (size_t label = 0; label < run->network->label_count; label++) {
        if (!has[label])
            continue;
        const double length = (double)run->network->lengths[label] / fmax((double)run->parts[label], 1);
        run->varies[tensor] |= run->parts[label] > 0;
        if (run->holders[label] == 1) {
            has[label] = false;
            summed *= length;
        } else {
            run->sizes[tensor] *= length;
        }
    }
    return summed;
}

static void take(Run *run, size_t factor, size_t result) {
    CHECK(factor < result && !run->is_taken[factor]);
    run->is_taken[factor] = true;
    run->varies[result] |= run->varies[factor];
    for (size_t label = 0; label < run->network->label_count; label++)
        if (labels_of(run, factor)[label]) {
            run->holders[label] -= labels_of(run, result)[label];
            labels_of(run, result)[label] = true;
        }
}

static Path run_steps(Run *run) {
    const Path *path = run->path;
    const size_t operands = run->network->operand_count;
    Path figures = {0};
    double live = 0;
    for (size_t step = 0; step < path->step_count; step++) {
        const size_t result = operands + step;
        const size_t factors[] = {(size_t)path->steps[step].left, (size_t)path->steps[step].right};
        const bool is_shared = step < path->shared_count;
        const double runs = is_shared ? 1 : path->slices;
        double extra = 0;
        double freed = 0;
        for (size_t side = 0; side < 2; side++) {
            take(run, factors[side], result);
            const double size = run->sizes[factors[side]];
            const bool is_summed = run->own_sums[factors[side]] > 1;
            figures.traffic += runs * size * (is_summed ? run->own_sums[factors[side]] + 2 : 1);
            extra += is_summed ? size : 0;
            if (factors[side] >= operands && is_shared == (factors[side] < operands + path->shared_count))
                freed += size;
        }
        const double summed = settle(run, result);
        const double size = run->sizes[result];
        CHECK(!is_shared || !run->varies[result]);
        figures.multiply_adds += runs * size * summed;
        figures.traffic += runs * size;
        figures.largest = fmax(figures.largest, size);
        figures.peak = fmax(figures.peak, live + extra + size);
        live += size - freed;
    }
    return figures;
}

void check_path(const PathNetwork *network, const PathOptions *options, const Path *path) {
    const size_t tensors = 2 * network->operand_count - 1;
    const size_t labels = network->label_count;
    Run run = {network,
               path,
               test_buffer(tensors * labels + 1),
               test_buffer((labels + 1) * sizeof(int32_t)),
               test_buffer((labels + 1) * sizeof(int64_t)),
               test_buffer(tensors * sizeof(double)),
               test_buffer(tensors * sizeof(double)),
               test_buffer(tensors),
               test_buffer(tensors)};
    CHECK_EQUAL(path->step_count, network->operand_count - 1);
    double slices = 1;
    for (size_t i = 0; i < path->sliced_count; i++) {
        CHECK(run.parts[path->sliced[i]] == 0);
        CHECK(path->parts[i] > 1 && network->lengths[path->sliced[i]] % path->parts[i] == 0);
        run.parts[path->sliced[i]] = path->parts[i];
        slices *= (double)path->parts[i];
    }
    CHECK(path->slices == slices);
    CHECK(slices > 1 || path->shared_count == path->step_count);
    find_holders(&run);
    for (size_t i = 0; i < network->operand_count; i++)
        run.own_sums[i] = settle(&run, i);

    Path figures = run_steps(&run);
    double output = 1;
    for (size_t axis = 0; axis < network->output_count; axis++)
        output *= (double)network->lengths[network->output[axis]];
    figures.peak = fmax(figures.peak, run.sizes[tensors - 1]) + (slices > 1 ? output : 0);
    CHECK_NEAR(path->multiply_adds, figures.multiply_adds, 1e-12 * figures.multiply_adds);
    if (path->step_count > 0)
        CHECK_NEAR(path->traffic, figures.traffic, 1e-12 * figures.traffic);
    CHECK_NEAR(path->peak, figures.peak, 1e-12 * figures.peak);
    CHECK(path->largest == fmax(figures.largest, run.sizes[tensors - 1]));
    CHECK(options->budget == 0 || path->peak <= options->budget);
    CHECK(options->most_elements == 0 || path->largest <= options->most_elements);
    CHECK(options->most_slices == 0 || path->slices <= options->most_slices);
}

/* ---- every path ---- */

static double size_of(const PathNetwork *network, uint64_t labels) {
    double size = 1;
    for (; labels != 0; labels &= labels - 1)
        size *= (double)network->lengths[__builtin_ctzll(labels)];
    return size;
}

static uint64_t all_but(const uint64_t *tensors, size_t count, size_t a, size_t b, uint64_t output) {
    for (size_t i = 0; i < count; i++)
        output |= i == a || i == b ? 0 : tensors[i];
    return output;
}

enum { MOST_FOR_BRUTE_FORCE = 8 };

static double cheapest_of(const PathNetwork *network, const uint64_t *tensors, size_t count, uint64_t output,
                          double weight) {
    double least = count > 1 ? INFINITY : 0;
    for (size_t b = 1; b < count; b++)
        for (size_t a = 0; a < b; a++) {
            uint64_t next[MOST_FOR_BRUTE_FORCE];
            memcpy(next, tensors, count * sizeof *next);
            next[a] = (tensors[a] | tensors[b]) & all_but(tensors, count, a, b, output);
            next[b] = tensors[count - 1];
            const double traffic =
                size_of(network, tensors[a]) + size_of(network, tensors[b]) + size_of(network, next[a]);
            const double cost = size_of(network, tensors[a] | tensors[b]) + weight * traffic;
            least = fmin(least, cost + cheapest_of(network, next, count - 1, output, weight));
        }
    return least;
}

double cheapest_by_brute_force(const PathNetwork *network, double traffic_weight) {
    CHECK(network->operand_count <= MOST_FOR_BRUTE_FORCE && network->label_count <= 64);
    uint64_t tensors[MOST_FOR_BRUTE_FORCE] = {0};
    uint64_t output = 0;
    for (size_t axis = 0; axis < network->output_count; axis++)
        output |= (uint64_t)1 << network->output[axis];
    for (size_t i = 0; i < network->operand_count; i++)
        for (size_t at = network->starts[i]; at < network->starts[i + 1]; at++)
            tensors[i] |= (uint64_t)1 << network->labels[at];
    double own_sums = 0;
    for (size_t i = 0; i < network->operand_count; i++) {
        const double before = size_of(network, tensors[i]);
        tensors[i] &= all_but(tensors, network->operand_count, i, i, output);
        own_sums += before > size_of(network, tensors[i]) ? before + size_of(network, tensors[i]) : 0;
    }
    return traffic_weight * own_sums +
           cheapest_of(network, tensors, network->operand_count, output, traffic_weight);
}
