/* Which way round a product is computed, and how its blocks are shared among the threads. */
#include "core/linalg/cpu/blocked.h"

#include "base/workers.h"
#include "core/blas.h"
#include "core/cpu/scratch.h"
#include "core/linalg/cpu/dispatch.h"

/* Costs are counted in multiplications. The first two are for each element. */
static const double COST_OF_PACKING = 24, COST_OF_TURNING = 8, COST_OF_A_THREAD = 1 << 20;

/* ---- which way round ---- */

static StridedMatrix strided(const void *data, XDType dtype, BlasMatrix form) {
    StridedMatrix matrix = {(char *)data, dtype, form.lead, 1};
    return form.transposed ? strided_transposed(matrix) : matrix;
}

/* The transposed result, from the factors in the other order. */
static HostProduct turned(const HostProduct *product) {
    return (HostProduct){product->columns,
                         product->rows,
                         product->terms,
                         product->right,
                         product->left,
                         strided_transposed(product->result),
                         strided_transposed(product->addend),
                         product->alpha,
                         product->beta};
}

/* With the empty lanes, and with what has to be transposed. */
static double cost_of_product(const HostProduct *product, const Microkernels *kernels) {
    if (has_few_rows(product))
        return (double)product->rows;
    double rows = (double)rounded_up(product->rows, kernels->strip_rows / 2);
    double columns = (double)rounded_up(product->columns, kernels->lanes);
    double lines =
        (lies_along_terms(&product->left) ? 0 : rows) + (lies_along_terms(&product->right) ? columns : 0);
    return (rows * columns + COST_OF_TURNING * lines) * (double)product->terms +
           (product->result.column_step == 1 ? 0 : COST_OF_TURNING * rows * columns);
}

static bool is_better_turned(const HostProduct *product, const Microkernels *kernels) {
    HostProduct other = turned(product);
    return cost_of_product(&other, kernels) < cost_of_product(product, kernels);
}

/* ---- on the calling thread ---- */

static StridedMatrix floats(const float *data, bool transposed, int64_t lead) {
    return strided(data, XM_F32, (BlasMatrix){transposed, lead});
}

void blocked_sgemm(bool transposes_a, bool transposes_b, int64_t m, int64_t n, int64_t k, float alpha,
                   const float *a, int64_t a_lead, const float *b, int64_t b_lead, float beta, float *c,
                   int64_t c_lead) {
    const Microkernels *kernels = microkernels_for(XM_F32);
    char *first = (char *)c;
    const StridedMatrix result = {first, XM_F32, c_lead, 1};
    HostProduct product = {
        m,      n,     k,   floats(a, transposes_a, a_lead), floats(b, !transposes_b, b_lead), result,
        result, alpha, beta};
    if (is_better_turned(&product, kernels))
        product = turned(&product);
    BlockSize size = largest_block(&product, kernels);
    for (int64_t top = 0; top < product.rows; top += size.height)
        for (int64_t left = 0; left < product.columns; left += size.width)
            multiply_block(&product, kernels, span_within(top, size.height, product.rows),
                           span_within(left, size.width, product.columns));
}

/* ---- on the workers: a task is a block ---- */

typedef struct {
    const KernelCall *call;
    const Microkernels *kernels;
    bool is_turned;
    int64_t batches;
    BlockSize block;
    int64_t blocks_down, blocks_across;
} Plan;

static StridedMatrix matrix_of(const Operand *operand, int64_t batch) {
    return strided(matrix_at(operand, operand->layout.rank - 2, batch), operand->dtype,
                   blas_matrix(&operand->layout));
}

static HostProduct product_of(const Plan *plan, int64_t batch) {
    const Operand *operand = plan->call->operand;
    HostProduct product = {
        .rows = last_dim(&operand[0], 2),
        .columns = last_dim(&operand[0], 1),
        .terms = last_dim(&operand[1], 1),
        .left = matrix_of(&operand[1], batch),
        .right = strided_transposed(matrix_of(&operand[2], batch)),
        .result = matrix_of(&operand[0], batch),
        .alpha = (float)plan->call->parameter[PRODUCT_ALPHA],
        .beta = (float)plan->call->parameter[PRODUCT_BETA],
    };
    product.addend = product.result;
    if (plan->call->id == KERNEL_BIASED_PRODUCT) {
        product.addend = (StridedMatrix){operand[3].data, operand[3].dtype, 0, 1};
        product.beta = 1;
    }
    return plan->is_turned ? turned(&product) : product;
}

static void do_tasks(void *context, size_t begin, size_t end) {
    const Plan *plan = context;
    const BlockSize size = plan->block;
    for (int64_t task = (int64_t)begin; task < (int64_t)end; task++) {
        int64_t left = task % plan->blocks_across * size.width;
        int64_t top = task / plan->blocks_across % plan->blocks_down * size.height;
        HostProduct product = product_of(plan, task / plan->blocks_across / plan->blocks_down);
        multiply_block(&product, plan->kernels, span_within(top, size.height, product.rows),
                       span_within(left, size.width, product.columns));
    }
}

static double cost_of_block(BlockSize size, int64_t terms) {
    return ((double)size.height * (double)size.width + COST_OF_PACKING * (double)(size.height + size.width)) *
           (double)terms;
}

/* Takes the size of block with which the busiest thread has the least to do. */
static void divide_among(Plan *plan, const HostProduct *product, int64_t threads) {
    const BlockSize largest = largest_block(product, plan->kernels);
    const int64_t fewest_down = divided_up(product->rows, largest.height);
    const int64_t fewest_across = divided_up(product->columns, largest.width);
    const int64_t unit_of_height = has_few_rows(product) ? product->rows : plan->kernels->strip_rows;
    double least = INFINITY;
    plan->block = largest;
    for (int64_t across = fewest_across; across < fewest_across + threads; across++) {
        int64_t width = rounded_up(divided_up(product->columns, across), plan->kernels->lanes);
        int64_t side_by_side = plan->batches * divided_up(product->columns, width);
        int64_t rounds = divided_up(side_by_side * fewest_down, threads);
        int64_t down = rounds * threads / side_by_side;
        BlockSize size = {rounded_up(divided_up(product->rows, down), unit_of_height), width};
        double cost = (double)rounds * cost_of_block(size, product->terms);
        if (cost < least) {
            least = cost;
            plan->block = size;
        }
    }
    plan->blocks_down = divided_up(product->rows, plan->block.height);
    plan->blocks_across = divided_up(product->columns, plan->block.width);
}

XStatus blocked_product(const KernelCall *call, const Microkernels *kernels) {
    const Layout *result = &call->operand[0].layout;
    Plan plan = {call, kernels, .batches = count_over(result, result->rank - 2)};
    HostProduct product = product_of(&plan, 0);
    plan.is_turned = is_better_turned(&product, kernels);
    if (plan.is_turned)
        product = turned(&product);

    double cost =
        (double)plan.batches * cost_of_block((BlockSize){product.rows, product.columns}, product.terms);
    size_t threads = (size_t)fmin(1 + cost / COST_OF_A_THREAD, (double)workers_available());
    /* Where that costs little, a thread has a second block, which another can take if it is held up. */
    bool is_long = threads > 2 && cost > 16 * COST_OF_A_THREAD * (double)threads;
    divide_among(&plan, &product, (int64_t)threads * (is_long ? 2 : 1));
    size_t tasks = (size_t)(plan.batches * plan.blocks_down * plan.blocks_across);
    size_t grain = 1 + (size_t)(COST_OF_A_THREAD / 4 / cost_of_block(plan.block, product.terms));
    return scratch_for(threads, tasks, grain, do_tasks, &plan);
}
