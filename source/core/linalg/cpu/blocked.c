/* A task is a block of the result, which one thread sums in its scratch memory and then rounds. It takes the
 * terms a stretch at a time: it packs that stretch of the right factor into panels, which stay in the second
 * cache, and passes strips of the left factor over them, each of which stays in the first. */
#include "core/linalg/cpu/blocked.h"

#include <stdatomic.h>

#include "base/error.h"
#include "base/workers.h"
#include "core/blas.h"
#include "core/cpu/convert.h"
#include "core/cpu/scratch.h"
#include "core/cpu/vector.h"

enum { MOST_HEIGHT = 768, MOST_PANELS = 18, MOST_SUMS = 1 << 18 };

/* A short block makes little use of its panels, so it takes them in longer lines, which memory gives faster.
 */
enum { SHORT_HEIGHT = 64, SHORT_DEPTH = 48, SHORT_PANELS = 72 };

/* Of a transposed left factor, of which a single strip would use only parts of cache lines. */
enum { ROWS_TURNED_AT_ONCE = 3 * MOST_STRIP_ROWS };

/* Of a product with few rows. */
enum { FEW_ROWS_WIDTH = 4096, FEW_ROWS_TERMS = 8192 };

enum { TURNED_LEAD = MOST_HEIGHT + MOST_LANES };

typedef struct {
    float panels[MOST_PANELS * (MOST_DEPTH + 1) * MOST_LANES];
    float strips[ROWS_TURNED_AT_ONCE * STRIP_LEAD];
    float turned[MOST_LANES * TURNED_LEAD]; /* lines on their way through a transposition */
    float addends[FEW_ROWS_WIDTH];
    float sums[MOST_SUMS];
} Scratch;

_Static_assert(sizeof(Scratch) <= THREAD_SCRATCH_BYTES, "the blocks fit");

/* Its steps are in elements. */
typedef struct {
    char *data;
    XDType dtype;
    int64_t row_step, column_step;
} Matrix;

/* result = alpha left right' + beta addend. Both factors have a column for each term. */
typedef struct {
    Matrix left, right, result, addend;
} Matrices;

typedef struct {
    int64_t first, count;
} Span;

typedef struct {
    const KernelCall *call;
    const Microkernels *kernels;
    bool is_turned; /* it computes the transposed result, from the factors in the other order */
    int64_t rows, columns, terms, batches;
    int64_t height, width, stretch; /* the rows, columns and terms that are taken at a time */
    int64_t blocks_down, blocks_across, tasks_at_once;
} Plan;

/* The counter has a cache line of its own, since all threads keep reading the plan. */
typedef struct {
    _Alignas(CACHE_LINE) _Atomic int64_t next;
    const Plan *plan;
} Tasks;

typedef struct {
    const Plan *plan;
    Matrices of;
    Span rows, columns;
    Scratch *scratch;
    Sums sums;
} Block;

static int64_t rounded_up(int64_t count, int64_t unit) {
    return divided_up(count, unit) * unit;
}

/* Up to `most` from `first` on, and none from `end` on. */
static Span span_within(int64_t first, int64_t most, int64_t end) {
    return first < end ? (Span){first, lesser(most, end - first)} : (Span){0, 0};
}

/* ---- matrices ---- */

static int64_t element_bytes(const Matrix *matrix) {
    return matrix->dtype == XM_F32 ? 4 : 2;
}

static char *element_at(const Matrix *matrix, int64_t row, int64_t column) {
    return matrix->data + (row * matrix->row_step + column * matrix->column_step) * element_bytes(matrix);
}

static Matrix transposed(Matrix matrix) {
    return (Matrix){matrix.data, matrix.dtype, matrix.column_step, matrix.row_step};
}

/* One of its steps is 1. Where a single row or column leaves the choice, that is the step along it. */
static Matrix matrix_of(const Operand *operand, int64_t batch) {
    BlasMatrix form = blas_matrix(&operand->layout);
    Matrix matrix = {matrix_at(operand, operand->layout.rank - 2, batch), operand->dtype, form.lead, 1};
    return form.transposed ? transposed(matrix) : matrix;
}

static Matrices matrices_of(const Plan *plan, int64_t batch) {
    const Operand *operand = plan->call->operand;
    Matrix c = matrix_of(&operand[0], batch);
    Matrix a = matrix_of(&operand[1], batch);
    Matrix b = transposed(matrix_of(&operand[2], batch));
    Matrix addend =
        plan->call->id == KERNEL_BIASED_PRODUCT ? (Matrix){operand[3].data, operand[3].dtype, 0, 1} : c;
    return plan->is_turned ? (Matrices){b, a, transposed(c), transposed(addend)}
                           : (Matrices){a, b, c, addend};
}

static bool lies_along_terms(const Matrix *factor) {
    return factor->column_step == 1;
}

static Lines lines_of(const Matrix *factor, Span rows, Span terms) {
    const char *data = element_at(factor, rows.first, terms.first);
    int64_t bytes = element_bytes(factor);
    if (lies_along_terms(factor))
        return (Lines){data, rows.count, terms.count, factor->row_step * bytes, factor->dtype, true};
    return (Lines){data, terms.count, rows.count, factor->column_step * bytes, factor->dtype, false};
}

static Prefetch prefetch_of(const Matrix *factor, Span rows, Span terms) {
    Lines lines = lines_of(factor, rows, terms);
    return (Prefetch){lines.data, 0, lines.length * element_bytes(factor), lines.lead,
                      lines.length ? lines.count : 0};
}

/* ---- summing a block ---- */

/* The grid is to have its lines along the terms, or across them. */
static void pack(const Block *block, Grid to, bool along_terms, Lines from) {
    const Microkernels *kernels = block->plan->kernels;
    if (from.along_terms == along_terms) {
        kernels->pack(to, &from);
        return;
    }
    int64_t lanes = kernels->lanes;
    int64_t words = from.along_terms ? divided_up(from.length, kernels->terms_in_word) : from.length;
    int64_t lines_at_once = from.along_terms ? lanes : lanes * kernels->terms_in_word;
    float *turned = block->scratch->turned;
    for (int64_t line = 0; line < from.count; line += lines_at_once, to.words += to.vector_step) {
        Lines some = from;
        some.data += line * from.lead;
        some.count = lesser(lines_at_once, from.count - line);
        kernels->pack((Grid){turned, TURNED_LEAD, lanes}, &some);
        for (int64_t word = 0; word < words; word += lanes)
            kernels->transpose(to.words + word * to.line_step, to.line_step, turned + word, TURNED_LEAD);
    }
}

static void add_stretch(const Block *block, Span terms) {
    const Plan *plan = block->plan;
    const Microkernels *kernels = plan->kernels;
    Scratch *scratch = block->scratch;
    Span next_terms = span_within(terms.first + terms.count, plan->stretch, plan->terms);
    int64_t depth = divided_up(terms.count, kernels->terms_in_word);
    StripProduct product = {
        .panels = scratch->panels,
        .panel_count = divided_up(block->columns.count, kernels->lanes),
        .panel_step = (rounded_up(depth, kernels->lanes) + 1) * kernels->lanes,
        .depth = depth,
        .sums = block->sums,
        .adds = terms.first > 0,
        .next_panels = prefetch_of(&block->of.right, block->columns, next_terms),
    };
    pack(block, (Grid){scratch->panels, kernels->lanes, product.panel_step}, false,
         lines_of(&block->of.right, block->columns, terms));

    const Matrix *left = &block->of.left;
    const int64_t at_once = lies_along_terms(left) ? kernels->strip_rows : ROWS_TURNED_AT_ONCE;
    const int64_t end = block->rows.first + block->rows.count;
    const Span top = span_within(block->rows.first, at_once, end);
    for (Span rows = top, next; rows.count > 0; rows = next) {
        next = span_within(rows.first + rows.count, at_once, end);
        pack(block, (Grid){scratch->strips, STRIP_LEAD, kernels->lanes}, true, lines_of(left, rows, terms));
        product.next_strips =
            next.count > 0 ? prefetch_of(left, next, terms) : prefetch_of(left, top, next_terms);
        for (int64_t row = 0; row < rows.count; row += kernels->strip_rows) {
            product.strip = scratch->strips + row * STRIP_LEAD;
            product.rows = lesser(kernels->strip_rows, rows.count - row);
            kernels->multiply(&product);
            product.sums.at += kernels->strip_rows * product.sums.lead;
        }
    }
}

static void add_stretch_of_few_rows(const Block *block, Span terms) {
    const Matrix *left = &block->of.left;
    FewRows rows = {block->scratch->panels, block->rows.count, FEW_ROWS_TERMS + MOST_LANES};
    for (int64_t row = 0; row < rows.count; row++) {
        float *wide = block->scratch->panels + row * rows.lead;
        widen_array(XM_F32, wide, left->dtype, element_at(left, row, terms.first), left->column_step,
                    terms.count);
        memset(wide + terms.count, 0, MOST_LANES * sizeof *wide);
        if (terms.first == 0)
            memset(block->sums.at + row * block->sums.lead, 0, (size_t)block->sums.lead * sizeof(float));
    }
    Lines right = lines_of(&block->of.right, block->columns, terms);
    block->plan->kernels->multiply_few(block->sums, rows, &right);
}

/* ---- storing it ---- */

VECTORIZED static void scale_and_add(float *restrict sums, float alpha, const float *addends, float beta,
                                     int64_t count) {
    for (int64_t i = 0; i < count; i++)
        sums[i] = beta == 0 ? alpha * sums[i] : alpha * sums[i] + beta * addends[i];
}

/* It overwrites the sums. */
static void store_row(const Block *block, int64_t row, float *sums) {
    const KernelCall *call = block->plan->call;
    const Matrix *result = &block->of.result;
    const Matrix *addend = &block->of.addend;
    const Span columns = block->columns;
    float alpha = (float)call->parameter[PRODUCT_ALPHA];
    float beta = call->id == KERNEL_BIASED_PRODUCT ? 1 : (float)call->parameter[PRODUCT_BETA];
    if (beta != 0)
        widen_array(XM_F32, block->scratch->addends, addend->dtype, element_at(addend, row, columns.first),
                    addend->column_step, columns.count);
    if (beta != 0 || alpha != 1)
        scale_and_add(sums, alpha, block->scratch->addends, beta, columns.count);
    char *to = element_at(result, row, columns.first);
    if (result->dtype == XM_F32 && result->column_step == 1)
        memcpy(to, sums, (size_t)columns.count * sizeof *sums);
    else
        narrow_array(result->dtype, to, result->column_step, XM_F32, sums, columns.count);
}

static void store(const Block *block) {
    for (int64_t row = 0; row < block->rows.count; row++)
        store_row(block, block->rows.first + row, block->sums.at + row * block->sums.lead);
}

/* Turns the sums back, a vector's width at a time, so that the result is written along its memory. */
static void store_turned(const Block *block) {
    const Microkernels *kernels = block->plan->kernels;
    Block back = *block;
    back.of.result = transposed(block->of.result);
    back.of.addend = transposed(block->of.addend);
    back.columns = block->rows;
    back.sums = (Sums){block->scratch->turned, TURNED_LEAD};
    for (int64_t column = 0; column < block->columns.count; column += kernels->lanes) {
        for (int64_t row = 0; row < block->rows.count; row += kernels->lanes)
            kernels->transpose(back.sums.at + row, TURNED_LEAD,
                               block->sums.at + row * block->sums.lead + column, block->sums.lead);
        back.rows =
            (Span){block->columns.first + column, lesser(kernels->lanes, block->columns.count - column)};
        store(&back);
    }
}

/* ---- tasks ---- */

static bool has_few_rows(const Plan *plan) {
    return plan->rows <= FEW_ROWS;
}

static int64_t count_tasks(const Plan *plan) {
    return plan->batches * plan->blocks_down * plan->blocks_across;
}

static void do_task(const Plan *plan, int64_t task, Scratch *scratch) {
    int64_t across = task % plan->blocks_across;
    int64_t down = task / plan->blocks_across % plan->blocks_down;
    const Block block = {
        plan,
        matrices_of(plan, task / plan->blocks_across / plan->blocks_down),
        span_within(down * plan->height, plan->height, plan->rows),
        span_within(across * plan->width, plan->width, plan->columns),
        scratch,
        {scratch->sums, plan->width + MOST_LANES},
    };
    for (int64_t term = 0; term < plan->terms; term += plan->stretch)
        (has_few_rows(plan) ? add_stretch_of_few_rows
                            : add_stretch)(&block, span_within(term, plan->stretch, plan->terms));
    (plan->is_turned && !has_few_rows(plan) ? store_turned : store)(&block);
}

/* A worker without scratch memory leaves the tasks to the others. */
static void take_tasks(void *context) {
    Tasks *shared = context;
    const Plan *plan = shared->plan;
    Scratch *scratch = thread_scratch();
    const int64_t tasks = scratch ? count_tasks(plan) : 0;
    for (int64_t first; tasks > 0 && (first = atomic_fetch_add(&shared->next, plan->tasks_at_once)) < tasks;)
        for (int64_t task = first; task < lesser(first + plan->tasks_at_once, tasks); task++)
            do_task(plan, task, scratch);
}

/* ---- planning: costs are counted in multiplications ---- */

static const double COST_OF_PACKING = 24, COST_OF_TURNING = 8, COST_OF_A_THREAD = 1 << 20;

static void orient(Plan *plan, bool is_turned) {
    plan->is_turned = is_turned;
    plan->rows = last_dim(&plan->call->operand[0], is_turned ? 1 : 2);
    plan->columns = last_dim(&plan->call->operand[0], is_turned ? 2 : 1);
}

/* Of the empty lanes, and of what has to be transposed. */
static double cost_of_orientation(Plan *plan, bool is_turned) {
    orient(plan, is_turned);
    if (has_few_rows(plan))
        return (double)(plan->rows - FEW_ROWS);
    Matrices of = matrices_of(plan, 0);
    double rows = (double)rounded_up(plan->rows, plan->kernels->strip_rows / 2);
    double columns = (double)rounded_up(plan->columns, plan->kernels->lanes);
    double turned = (lies_along_terms(&of.left) ? 0 : rows) + (lies_along_terms(&of.right) ? columns : 0);
    return (rows * columns + COST_OF_TURNING * turned) * (double)plan->terms +
           (is_turned ? COST_OF_TURNING * rows * columns : 0);
}

/* The size of equal parts, in whole units. */
static int64_t part_of(int64_t count, int64_t parts, int64_t unit) {
    return rounded_up(divided_up(count, parts), unit);
}

/* Sets the largest block. The stretch decides the order of the sums, so it must not depend on the threads. */
static void fit_to_caches(Plan *plan) {
    const int64_t lanes = plan->kernels->lanes;
    const int64_t terms_in_word = plan->kernels->terms_in_word;
    if (has_few_rows(plan)) {
        plan->height = FEW_ROWS;
        plan->width = FEW_ROWS_WIDTH;
        plan->stretch = FEW_ROWS_TERMS;
        return;
    }
    Matrices of = matrices_of(plan, 0);
    bool is_short = plan->rows <= SHORT_HEIGHT && !lies_along_terms(&of.right);
    int64_t stretches = divided_up(plan->terms, (is_short ? SHORT_DEPTH : MOST_DEPTH) * terms_in_word);
    plan->height = MOST_HEIGHT;
    plan->width = (is_short ? SHORT_PANELS : MOST_PANELS) * lanes;
    plan->stretch = part_of(plan->terms, stretches, lanes * terms_in_word);
}

static double cost_of_block(const Plan *plan, int64_t height, int64_t width) {
    return ((double)height * (double)width + COST_OF_PACKING * (double)(height + width)) *
           (double)plan->terms;
}

/* Makes the blocks smaller, so that the busiest thread has the least to do. */
static void divide_among(Plan *plan, int64_t threads) {
    const int64_t fewest_down = divided_up(plan->rows, plan->height);
    const int64_t fewest_across = divided_up(plan->columns, plan->width);
    double least = INFINITY;
    for (int64_t across = fewest_across; across < fewest_across + threads; across++) {
        int64_t width = part_of(plan->columns, across, plan->kernels->lanes);
        int64_t in_a_row = plan->batches * divided_up(plan->columns, width);
        int64_t rounds = divided_up(in_a_row * fewest_down, threads);
        int64_t height = has_few_rows(plan)
                             ? plan->rows
                             : part_of(plan->rows, rounds * threads / in_a_row, plan->kernels->strip_rows);
        double cost = (double)rounds * cost_of_block(plan, height, width);
        if (cost < least) {
            least = cost;
            plan->height = height;
            plan->width = width;
        }
    }
    plan->blocks_down = divided_up(plan->rows, plan->height);
    plan->blocks_across = divided_up(plan->columns, plan->width);
    plan->tasks_at_once =
        1 + (int64_t)(COST_OF_A_THREAD / 4 / cost_of_block(plan, plan->height, plan->width));
}

XStatus blocked_product(const KernelCall *call, const Microkernels *kernels) {
    if (!thread_scratch())
        return fail(XM_ERR_NO_MEMORY, "the system refuses the %zu bytes in which a thread multiplies",
                    THREAD_SCRATCH_BYTES);
    const Layout *result = &call->operand[0].layout;
    Plan plan = {
        .call = call,
        .kernels = kernels,
        .terms = last_dim(&call->operand[1], 1),
        .batches = count_over(result, result->rank - 2),
    };
    double cost_as_given = cost_of_orientation(&plan, false);
    orient(&plan, cost_of_orientation(&plan, true) < cost_as_given);
    fit_to_caches(&plan);
    double cost = (double)plan.batches * cost_of_block(&plan, plan.rows, plan.columns);
    int64_t threads = (int64_t)fmin(1 + cost / COST_OF_A_THREAD, (double)workers_available());
    divide_among(&plan, threads);
    workers_run((size_t)lesser(threads, count_tasks(&plan)), take_tasks, &(Tasks){0, &plan});
    return XM_OK;
}
