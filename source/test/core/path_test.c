#include <math.h>
#include <string.h>

#include "base/error.h"
#include "core/path/path.h"
#include "test/core/path_check.h"
#include "test/harness.h"
#include "test/support/isa.h"

SUITE("core/path", ON_CPU);

/* Two short generations. */
static const double LITTLE_EFFORT = 1e-4;

static Path find_checked(const Sketch *sketch, PathOptions options) {
    Path path;
    CHECK_OK(REPORT(path_find(&sketch->network, &options, &path)));
    check_path(&sketch->network, &options, &path);
    return path;
}

/* Only the figures are left. */
static Path figures_of(const Sketch *sketch, PathOptions options) {
    Path path = find_checked(sketch, options);
    const Path figures = path;
    path_free(&path);
    return figures;
}

static XStatus try_to_find(const Sketch *sketch, PathOptions options) {
    Path path;
    const XStatus status = path_find(&sketch->network, &options, &path);
    CHECK(status == XM_OK || path.steps == NULL);
    path_free(&path);
    return REPORT(status);
}

static double output_size(const Sketch *sketch) {
    double size = 1;
    for (size_t axis = 0; axis < sketch->network.output_count; axis++)
        size *= (double)sketch->lengths[sketch->output[axis]];
    return size;
}

/* Matrices with random lengths, whose product is the output. */
static Sketch sketch_chain(int32_t count, int64_t longest) {
    Sketch sketch = sketch_begin((size_t)count, 2 * (size_t)count, (size_t)count + 1, 2);
    for (int32_t i = 0; i < count; i++) {
        sketch_operand(&sketch, (int32_t[]){i, i + 1}, 2);
        sketch.lengths[i] = random_between(2, longest);
    }
    sketch.output[1] = count;
    sketch.network.output_count = 2;
    return sketch;
}

/* ---- quality ---- */

TEST(a_few_operands_get_the_cheapest_path) {
    for (int round = 0; round < 120; round++) {
        const Sketch sketch = sketch_anything(2 + random_below(round < 2 ? 6 : 5));
        test_context("round %d", round);
        CHECK_EQUAL(figures_of(&sketch, (PathOptions){0}).multiply_adds,
                    cheapest_by_brute_force(&sketch.network, 0));
        const Path weighted = figures_of(&sketch, (PathOptions){.traffic_weight = 8});
        CHECK_EQUAL(weighted.multiply_adds + 8 * weighted.traffic,
                    cheapest_by_brute_force(&sketch.network, 8));
    }
}

TEST(a_long_chain_of_matrices_comes_near_the_textbook_optimum) {
    enum { COUNT = 40 };
    const Sketch sketch = sketch_chain(COUNT, 100);
    const int64_t *lengths = sketch.lengths;
    int64_t least[COUNT + 1][COUNT + 1] = {0};
    for (int span = 2; span <= COUNT; span++)
        for (int i = 0, k = span; k <= COUNT; i++, k++) {
            least[i][k] = INT64_MAX;
            for (int j = i + 1; j < k; j++) {
                const int64_t cost = least[i][j] + least[j][k] + lengths[i] * lengths[j] * lengths[k];
                least[i][k] = cost < least[i][k] ? cost : least[i][k];
            }
        }
    CHECK(figures_of(&sketch, (PathOptions){0}).multiply_adds <= 1.02 * (double)least[0][COUNT]);
}

static XEinsumStep *steps_in_a_row(size_t operands) {
    XEinsumStep *steps = test_buffer(operands * sizeof *steps);
    for (size_t i = 0; i + 1 < operands; i++)
        steps[i] = (XEinsumStep){i == 0 ? 0 : (int32_t)(operands + i - 1), (int32_t)i + 1};
    return steps;
}

/* It has too many labels for one window. */
TEST(a_lattice_costs_less_than_row_by_row) {
    const Sketch sketch = sketch_lattice(18, 18, 2);
    const Path rows = figures_of(&sketch, (PathOptions){steps_in_a_row(324), 323});
    CHECK(figures_of(&sketch, (PathOptions){.effort = 0.03}).multiply_adds < rows.multiply_adds);
}

TEST(a_weight_on_traffic_lowers_it) {
    const Sketch sketch = sketch_lattice(8, 8, 2);
    const Path plain = figures_of(&sketch, (PathOptions){.traffic_weight = -1});
    const Path weighted = figures_of(&sketch, (PathOptions){.traffic_weight = 64});
    CHECK(weighted.traffic < plain.traffic && plain.multiply_adds < weighted.multiply_adds);
}

/* ---- slicing ---- */

TEST(any_network_fits_a_budget_a_little_above_its_output) {
    int sliced = 0;
    int with_kept_results = 0;
    for (int round = 0; round < 60; round++) {
        const Sketch sketch = sketch_anything(1 + random_below(20));
        test_context("round %d", round);
        PathOptions options = {.effort = LITTLE_EFFORT, .seed = random_bits()};
        const double whole = figures_of(&sketch, options).peak;
        if (round % 4 == 0)
            options.most_elements = ceil(whole * random_unit() / 8 + 0.5);
        else
            options.budget = output_size(&sketch) + 24 + floor(whole * random_unit() / 4);
        const Path path = figures_of(&sketch, options);
        sliced += path.slices > 1;
        with_kept_results += path.slices > 1 && path.shared_count > 0;
    }
    CHECK(sliced > 15 && with_kept_results > 5);
}

TEST(what_fits_is_not_sliced) {
    const Sketch sketch = sketch_lattice(6, 6, 3);
    const Path unbounded = figures_of(&sketch, (PathOptions){0});
    const Path bounded = figures_of(&sketch, (PathOptions){.budget = 2 * unbounded.peak});
    CHECK_EQUAL(bounded.slices, 1);
    CHECK_EQUAL(bounded.multiply_adds, unbounded.multiply_adds);
}

TEST(a_search_that_knows_the_budget_beats_slicing_afterwards) {
    const Sketch sketch = sketch_lattice(9, 9, 2);
    PathOptions options = {.budget = 256, .traffic_weight = -1, .effort = 0.03};
    const Path joint = figures_of(&sketch, options);
    options.steps = steps_in_a_row(81);
    options.step_count = 80;
    CHECK(joint.multiply_adds < figures_of(&sketch, options).multiply_adds / 4);
}

TEST(a_label_of_the_output_is_sliced_if_nothing_else_will_do) {
    Sketch sketch = sketch_begin(3, 3, 3, 10);
    for (int32_t i = 0; i < 3; i++) {
        sketch_operand(&sketch, &i, 1);
        sketch.output[sketch.network.output_count++] = i;
    }
    CHECK_EQUAL(figures_of(&sketch, (PathOptions){.budget = 1100}).slices, 1);
    CHECK(figures_of(&sketch, (PathOptions){.budget = 1099}).slices > 10);
    CHECK_FAILS(try_to_find(&sketch, (PathOptions){.budget = 999}), XM_ERR_NO_MEMORY, "cannot fit", "1000",
                "999");
}

TEST(long_labels_are_cut_into_no_more_parts_than_needed) {
    const Sketch sketch = sketch_lattice(2, 2, 3 << 20);
    const Path whole = figures_of(&sketch, (PathOptions){0});
    CHECK_BETWEEN(figures_of(&sketch, (PathOptions){.most_elements = whole.largest / 4}).slices, 4, 16);
    const Sketch primes = sketch_lattice(2, 2, 101);
    CHECK_EQUAL(figures_of(&primes, (PathOptions){.most_elements = 5000}).slices, 101);
    const PathOptions uneven = {.most_elements = 5000, .most_uneven = 1};
    Path path;
    CHECK_OK(REPORT(path_find(&primes.network, &uneven, &path)));
    CHECK_EQUAL(path.slices, 4);
    CHECK_EQUAL(path.largest, 101 * 26);
    path_free(&path);
}

TEST(too_many_slices_are_refused) {
    const Sketch small = sketch_lattice(6, 6, 4);
    CHECK_FAILS(try_to_find(&small, (PathOptions){.budget = 100, .most_slices = 16}), XM_ERR_NO_MEMORY,
                "cannot fit", "16 slices");
    CHECK_FAILS(try_to_find(&small, (PathOptions){.most_elements = 10, .most_slices = 16}), XM_ERR_NO_MEMORY,
                "cannot fit", "a result still");
    const Sketch vast = sketch_lattice(12, 12, 1 << 20);
    CHECK_FAILS(try_to_find(&vast, (PathOptions){.budget = 1e9, .effort = 1e6}), XM_ERR_NO_MEMORY,
                "cannot fit");
}

/* ---- given steps ---- */

/* The same for the same contractions, in any order and by any numbers. */
static uint64_t *name_subtrees(const XEinsumStep *steps, size_t count, size_t operands) {
    uint64_t *names = test_buffer((operands + count) * sizeof *names);
    for (size_t i = 0; i < operands + count; i++) {
        uint64_t state =
            i < operands ? i : names[steps[i - operands].left] + names[steps[i - operands].right];
        names[i] = random_next(&state);
    }
    return names;
}

static XEinsumStep *random_steps(size_t operands) {
    XEinsumStep *steps = test_buffer(operands * sizeof *steps);
    int32_t *live = test_buffer(operands * sizeof *live);
    for (size_t i = 0; i < operands; i++)
        live[i] = (int32_t)i;
    for (size_t count = operands; count > 1; count--) {
        int32_t *left = &live[random_below(count)];
        steps[operands - count].left = *left;
        *left = live[count - 1];
        int32_t *right = &live[random_below(count - 1)];
        steps[operands - count].right = *right;
        *right = (int32_t)(2 * operands - count);
    }
    return steps;
}

TEST(a_whole_path_that_fits_is_kept_as_it_is) {
    for (int round = 0; round < 30; round++) {
        const size_t operands = 1 + random_below(20);
        const Sketch sketch = sketch_anything(operands);
        const PathOptions options = {random_steps(operands), operands - 1};
        Path path = find_checked(&sketch, options);
        CHECK_BYTES(path.steps, options.steps, path.step_count * sizeof(XEinsumStep));
        path_free(&path);
    }
}

TEST(given_contractions_survive_the_search_and_slicing) {
    for (int round = 0; round < 40; round++) {
        const size_t operands = 2 + random_below(20);
        const Sketch sketch = sketch_anything(operands);
        test_context("round %d", round);
        const PathOptions options = {
            random_steps(operands), round % 2 ? operands - 1 : random_below(operands),
            .budget = round % 3 ? output_size(&sketch) + 200 : 0, .effort = LITTLE_EFFORT};
        Path path = find_checked(&sketch, options);
        const uint64_t *given = name_subtrees(options.steps, options.step_count, operands);
        const uint64_t *found = name_subtrees(path.steps, path.step_count, operands);
        for (size_t i = operands; i < operands + options.step_count; i++)
            CHECK(memmem(found, (2 * operands - 1) * sizeof *found, &given[i], sizeof *given));
        path_free(&path);
    }
}

TEST(steps_that_are_no_path_are_refused) {
    const Sketch sketch = sketch_chain(3, 9);
    CHECK_FAILS(try_to_find(&sketch, (PathOptions){(XEinsumStep[]){{1, 1}}, 1}), XM_ERR_ARGUMENT, "step 0",
                "itself");
    CHECK_FAILS(try_to_find(&sketch, (PathOptions){(XEinsumStep[]){{0, 3}}, 1}), XM_ERR_ARGUMENT, "tensor 3",
                "0 to 2");
    CHECK_FAILS(try_to_find(&sketch, (PathOptions){(XEinsumStep[]){{-1, 0}}, 1}), XM_ERR_ARGUMENT,
                "tensor -1");
    CHECK_FAILS(try_to_find(&sketch, (PathOptions){(XEinsumStep[]){{0, 1}, {3, 1}}, 2}), XM_ERR_ARGUMENT,
                "step 1", "tensor 1", "step 0 has taken");
    CHECK_FAILS(try_to_find(&sketch, (PathOptions){(XEinsumStep[]){{0, 1}, {3, 2}, {4, 0}}, 3}),
                XM_ERR_ARGUMENT, "3 steps", "only 2");
}

/* ---- extremes ---- */

TEST(a_length_of_zero_leaves_nothing_to_do) {
    Sketch sketch = sketch_lattice(5, 5, 1000);
    sketch.lengths[0] = 0;
    Path path;
    CHECK_OK(path_find(&sketch.network, &(PathOptions){.budget = 1}, &path));
    CHECK(path.step_count == 24 && path.slices == 1 && path.multiply_adds == 0 && path.peak == 0);
    path_free(&path);
}

TEST(figures_stay_finite) {
    for (int32_t side = 10; side <= 18; side += 4) {
        const Sketch sketch = sketch_lattice(side, side, INT64_MAX);
        Path path;
        CHECK_OK(path_find(&sketch.network, &(PathOptions){.effort = LITTLE_EFFORT}, &path));
        CHECK(isfinite(path.multiply_adds + path.traffic + path.peak) && path.largest >= 0x1p630);
        path_free(&path);
    }
}

/* A tree as deep as it has operands, and a label that all of them have. */
TEST(thousands_of_operands_get_a_path_that_grows_with_their_number) {
    enum { COUNT = 3000 };
    Sketch sketch = sketch_begin(COUNT, (size_t)3 * COUNT, COUNT + 2, 4);
    for (int32_t i = 0; i < COUNT; i++)
        sketch_operand(&sketch, (int32_t[]){0, i + 1, i + 2}, 3);
    Path path;
    CHECK_OK(path_find(&sketch.network, &(PathOptions){.budget = 1000, .effort = LITTLE_EFFORT}, &path));
    CHECK(path.slices == 1 && path.multiply_adds <= 64 * COUNT);
    path_free(&path);
}

/* ---- sameness and failures ---- */

static uint64_t fingerprint(const Sketch *sketch, PathOptions options) {
    Path path = find_checked(sketch, options);
    uint64_t print = 0;
    for (size_t i = 0; i < path.step_count + path.sliced_count; i++) {
        print += i < path.step_count ? (uint64_t)path.steps[i].left << 32 | (uint64_t)path.steps[i].right
                                     : (uint64_t)path.sliced[i - path.step_count];
        print = random_next(&print);
    }
    path_free(&path);
    return print;
}

TEST_WITH(the_seed_decides_the_path_and_threads_and_instructions_do_not, FRESH) {
    const Sketch sketch = sketch_lattice(8, 8, 2);
    PathOptions options = {.budget = 200, .effort = 0.02, .seed = random_bits()};
    CHECK_OK(xm_set_thread_count(5));
    const uint64_t usual = fingerprint(&sketch, options);
    CHECK_OK(xm_set_thread_count(1));
    CHECK(use_isa(ISA_PORTABLE));
    CHECK(fingerprint(&sketch, options) == usual);
    options.seed++;
    CHECK(fingerprint(&sketch, options) != usual);
}

static void fail_each_allocation(const Sketch *sketch, PathOptions options, size_t stride) {
    CHECK_OK(try_to_find(sketch, options));
    const size_t held = malloc_held_bytes();
    for (size_t nth = 1;; nth += 1 + random_below(stride)) {
        test_context("allocation %zu", nth);
        malloc_fail_nth(nth);
        const XStatus status = try_to_find(sketch, options);
        if (!malloc_stop_failing()) {
            CHECK(status == XM_OK && nth > 10);
            return;
        }
        CHECK_FAILS(status, XM_ERR_NO_MEMORY, "records");
        CHECK_EQUAL(malloc_held_bytes(), held);
    }
}

TEST_WITH(a_failed_allocation_is_reported_and_leaks_nothing, FRESH) {
    const Sketch small = sketch_lattice(2, 3, 4);
    const Sketch larger = sketch_lattice(4, 4, 2);
    fail_each_allocation(&small, (PathOptions){0}, 1);
    fail_each_allocation(&small, (PathOptions){steps_in_a_row(6), 5, .budget = 50}, 1);
    fail_each_allocation(&larger, (PathOptions){.budget = 24, .effort = LITTLE_EFFORT}, 3);
}
