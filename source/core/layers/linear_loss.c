/* Cross-entropy behind a product, a part of the logits at a time.
 *
 * Parts are cut across the classes before the rows. Each class's weights then get their gradient from one
 * product, and only the gradient of x, which is the smaller, is read and written again. */
#include "core/blas.h"
#include "core/dense.h"
#include "core/grad/rule.h"
#include "core/layers/factors.h"
#include "core/layers/logits.h"
#include "core/layers/loss_settings.h"
#include "core/tf32.h"
#include "tensor/excerpt.h"
#include "xmem.h"

/* The inputs, and then what else the tape keeps. */
enum { X, WEIGHT, SAVED_LABELS, SAVED_TOTALS };

static const Rule LABEL_RULE = {"xm_linear_cross_entropy", "label of row", "classes"};

/* ---- parts ---- */

/* The products of smaller parts leave a large GPU's last wave of tiles half empty. The factor 11 is that of a
 * Hopper's 132 multiprocessors. */
enum {
    PART_LOGITS = 11 << 21,
    FEWEST_CLASSES = 2048, /* where there are so many */
    MOST_CLASSES = 8192,
    MOST_ROWS = 1 << 16,
    TILE = 256,        /* of a GPU's product */
    ALIGNED_COUNT = 8, /* of any dtype */
    FEW_ROWS = 512
};

typedef struct {
    Range rows, classes;
} Part;

typedef struct Pass Pass;

/* What a pass does with one part, whose logits have just been computed with this part of the weight. */
typedef void PartWork(Job *job, const Pass *pass, Part part, XTensor *logits, const XTensor *weight);

struct Pass {
    PartWork *work;
    XLoss settings;
    const XTensor *x, *weight;             /* as matrices */
    const XTensor *vector[PICKED + 1];     /* the kernel's operands after the first */
    const XTensor *x_turned;               /* for the weight's gradient */
    XTensor *x_gradient, *weight_gradient; /* each NULL unless it is wanted */
    XTensor *weight_sums; /* NULL, or the f32 in which one part's classes add up over the rows */
    bool weight_is_fresh;
};

/* With few rows, neither a part's logits nor its weights should exceed a quarter of the weight, so that they
 * fit beside its gradient in twice its size. */
static int64_t most_classes(const Pass *pass) {
    enum { MOST_PIECES = 32, ROUND = 64 };
    size_t rows = (size_t)rows_of(pass->x);
    size_t most = clamp_size(round_down(PART_LOGITS / rows, TILE), FEWEST_CLASSES, MOST_CLASSES);
    if (rows > FEW_ROWS)
        return (int64_t)most;
    size_t pieces = clamp_size(4 * rows / (size_t)rows_of(pass->weight), 4, MOST_PIECES);
    return (int64_t)clamp_size(round_down((size_t)columns_of(pass->weight) / pieces, ROUND), ROUND, most);
}

/* An odd count would keep a GPU's products from their fast kernels, so the last few classes go alone. */
static int64_t classes_in_part(const Pass *pass, int64_t left) {
    int64_t most = most_classes(pass);
    if (left > most)
        return most;
    return left > TILE ? left - left % ALIGNED_COUNT : left;
}

static int64_t rows_in_part(int64_t classes) {
    return lesser(PART_LOGITS / lesser(classes, FEWEST_CLASSES), MOST_ROWS);
}

/* Whether the weight, as a whole, would push the rest of a part's work out of its pool. */
static bool crowds_its_pool(const Pass *pass) {
    int64_t rows = rows_of(pass->x);
    int64_t classes = columns_of(pass->weight);
    int64_t some = classes_in_part(pass, classes);
    size_t part = (size_t)(some * (lesser(rows, rows_in_part(classes)) + rows_of(pass->weight))) *
                  pass->x->element_bytes;
    Use uses[] = {{pass->weight}, {pass->x}, {pass->weight_gradient}};
    return tensor_place(pass->weight)->spill && lies_transposed(pass->weight) &&
           !uses_fit(tensor_place(pass->weight), uses, pass->weight_gradient ? 3 : 2, part + MOST_WORKSPACE);
}

static const XTensor *weight_of_part(Job *job, const Pass *pass, Range classes) {
    const XTensor *weight = job_block(job, pass->weight, (Range){0, rows_of(pass->weight)}, classes);
    if (weight && classes.count < columns_of(pass->weight) && crowds_its_pool(pass))
        weight = job_own(job, excerpt_new(weight));
    return job_aligned(job, job_rounded(job, weight));
}

static XStatus run_part(const Job *whole, const Pass *pass, Part part) {
    Job job = {.pool = whole->pool, .dtype = whole->dtype};
    Range terms = {0, rows_of(pass->weight)};
    const XTensor *x = job_block(&job, pass->x, part.rows, terms);
    const XTensor *weight = weight_of_part(&job, pass, part.classes);
    XTensor *logits = job_padded(&job, job.dtype, part.rows.count, part.classes.count, false);
    job_product(&job, logits, 1, x, weight, 0);
    if (job.status == XM_OK)
        pass->work(&job, pass, part, logits, weight);
    return job_end(&job, NULL, 0);
}

static void run_pass(Job *job, const Pass *pass) {
    if (job->status != XM_OK)
        return;
    int64_t rows = rows_of(pass->x);
    int64_t classes = columns_of(pass->weight);
    int64_t most_rows = rows_in_part(classes);
    for (Range some = {0, 0}; some.first < classes; some.first += some.count) {
        some.count = classes_in_part(pass, classes - some.first);
        for (int64_t row = 0; row < rows && job->status == XM_OK; row += most_rows)
            job->status = run_part(job, pass, (Part){{row, lesser(most_rows, rows - row)}, some});
    }
}

static void begin_kernel(Call *call, KernelId id, const Pass *pass, Part part, XTensor *logits) {
    bool surveys = id == KERNEL_SURVEY_LOGITS;
    call_begin(call, id);
    call->kernel.seed = (uint64_t)pass->settings.skipped;
    call->kernel.parameter[LOSS_SKIPS] = pass->settings.skips;
    call->kernel.parameter[LOSS_SMOOTHING] = pass->settings.smoothing;
    call->kernel.parameter[FIRST_ROW] = (double)part.rows.first;
    call->kernel.parameter[FIRST_CLASS] = (double)part.classes.first;
    call->kernel.parameter[CLASS_COUNT] = (double)columns_of(pass->weight);
    call_operand(call, logits, surveys ? XM_READ : XM_READ_WRITE);
    call_operand(call, pass->vector[ROW_LABELS], XM_READ);
    for (int i = LOG_TOTALS; i <= PICKED && pass->vector[i]; i++)
        call_operand(call, pass->vector[i], surveys ? XM_READ_WRITE : XM_READ);
}

/* Without terms every logit is 0, as it is with one term of zeros. */
static void take_factors(Job *job, Pass *pass, const XTensor *x, const XTensor *weight) {
    bool has_terms = rows_of(weight) > 0;
    pass->x = has_terms ? job_rows(job, x) : job_matrices(job, tensor_scratch_zeros, leading_count(x), 1);
    pass->weight = has_terms ? weight : job_matrices(job, tensor_scratch_zeros, 1, columns_of(weight));
}

/* ---- forward ---- */

static XStatus check_loss(const XTensor *x, const XTensor *weight, const XTensor *labels) {
    TRY(check_factors(x, weight));
    TRY(check_same_device(x, labels));
    TRY(check_integers(labels, "labels"));
    if (!has_dims(labels, x->rank - 1, tensor_dims(x)))
        return fail_pair(XM_ERR_SHAPE, "each row of x needs one label", x, labels);
    if (columns_of(weight) == 0 && tensor_count(labels) > 0)
        return fail_pair(XM_ERR_SHAPE, "the weight has no class for a label to name", weight, labels);
    return XM_OK;
}

static void survey_part(Job *job, const Pass *pass, Part part, XTensor *logits, const XTensor *weight) {
    (void)weight;
    Call call;
    begin_kernel(&call, KERNEL_SURVEY_LOGITS, pass, part, logits);
    job->status = part.classes.first == 0 ? call_run_checking(&call, &LABEL_RULE) : call_run(&call);
}

/* The losses, and in `totals` each row's log-sum-exp. */
static XTensor *survey(const XTensor *x, const XTensor *weight, const XTensor *labels, XLoss settings,
                       XDType dtype, XTensor **totals) {
    int64_t rows = tensor_count(labels);
    Job job;
    job_begin(&job, x, x->rank);
    XTensor *losses = job_make(&job, tensor_new, dtype, labels->rank, tensor_dims(labels));
    XTensor *log_totals =
        job_make(&job, tensor_scratch, XM_F64, 2, (int64_t[]){rows, sizeof(LogTotal) / sizeof(double)});
    if (rows > 0) {
        Pass pass = {survey_part, settings};
        take_factors(&job, &pass, x, weight);
        pass.vector[ROW_LABELS] = job_reshaped(&job, labels, 1, &rows);
        pass.vector[LOG_TOTALS] = log_totals;
        pass.vector[LOSSES] = job_reshaped(&job, losses, 1, &rows);
        pass.vector[PICKED] = job_make(&job, tensor_scratch, XM_F64, 1, &rows);
        run_pass(&job, &pass);
    }
    TRY_OR_NULL(job_end(&job, (XTensor *[]){losses, log_totals}, 2));
    *totals = log_totals;
    return losses;
}

/* ---- backward ---- */

/* A gradient of 16 bits would lose the later parts of the rows beside the sum of the earlier ones. */
static XTensor *weight_sums_for(Job *job, const Pass *pass, int64_t rows) {
    const XTensor *gradient = pass->weight_gradient;
    int64_t classes = columns_of(gradient);
    if (job->status != XM_OK || gradient->dtype == scalar_wide(gradient->dtype) ||
        rows <= rows_in_part(classes))
        return NULL;
    return job_padded(job, XM_F32, rows_of(gradient), classes_in_part(pass, classes),
                      lies_transposed(gradient));
}

static void add_weight_gradient(Job *job, const Pass *pass, Part part, const XTensor *logits) {
    Range terms = {0, rows_of(pass->weight)};
    bool is_first = part.rows.first == 0;
    XTensor *gradient = job_block(job, pass->weight_gradient, terms, part.classes);
    XTensor *sums = pass->weight_sums
                        ? job_block(job, pass->weight_sums, terms, (Range){0, part.classes.count})
                        : gradient;
    if (sums != gradient && is_first && !pass->weight_is_fresh)
        job_convert(job, sums, gradient);
    const XTensor *turned = job_block(job, pass->x_turned, terms, part.rows);
    job_add_product(job, sums, is_first && pass->weight_is_fresh, turned, logits);
    if (sums != gradient && part.rows.first + part.rows.count == rows_of(pass->x))
        job_convert(job, gradient, sums);
}

static void differentiate_part(Job *job, const Pass *pass, Part part, XTensor *logits,
                               const XTensor *weight) {
    Call call;
    begin_kernel(&call, KERNEL_LOGITS_GRADIENT, pass, part, logits);
    job->status = call_run(&call);
    if (pass->x_gradient) {
        XTensor *sums = job_block(job, pass->x_gradient, part.rows, (Range){0, rows_of(weight)});
        job_product(job, sums, 1, logits, job_transposed(job, weight), part.classes.first == 0 ? 0 : 1);
    }
    if (pass->weight_gradient)
        add_weight_gradient(job, pass, part, logits);
}

/* The rows of x for the weight's gradient. Those that are skipped are zeros, since 0 times NaN is not 0. */
static const XTensor *rows_that_count(Job *job, const Pass *pass, const XTensor *labels) {
    if (!pass->settings.skips || job->status != XM_OK)
        return pass->x;
    const XTensor *rows = xm_mask(pass->x, xm_reshape(kept_rows(labels, pass->settings), XM_SHAPE(-1, 1)), 0);
    job->status = rows ? XM_OK : noted_cause()->status;
    return rows;
}

/* The logits have to come out as they did, so TF32 is allowed as it was then. Both gradients are summed in
 * 32 bits at least. */
static XStatus linear_loss_backward(Node *node) {
    const XTensor *x = node->saved[X];
    int64_t rows = leading_count(x);
    Pass pass = {differentiate_part, recorded_loss(node)};
    if (wants_gradient(node, WEIGHT)) {
        pass.weight_gradient = gradient_accumulator(node, WEIGHT, &pass.weight_is_fresh);
        if (!pass.weight_gradient)
            return noted_cause()->status;
    }
    Job job = {.pool = node->pool, .dtype = x->dtype};
    XTensor *sums = NULL;
    if (wants_gradient(node, X)) {
        sums = job_make(&job, tensor_new, scalar_wide(x->dtype), x->rank, tensor_dims(x));
        pass.x_gradient = job_rows(&job, sums);
    }
    take_factors(&job, &pass, x, node->saved[WEIGHT]);
    bool allowed = xm_allow_tf32(node->whole[1]);
    if (pass.weight_gradient) {
        const XTensor *counted = rows_that_count(&job, &pass, node->saved[SAVED_LABELS]);
        pass.x_turned =
            job_terms_adjacent(&job, job_transposed(&job, counted), columns_of(node->saved[WEIGHT]));
        pass.weight_sums = weight_sums_for(&job, &pass, rows);
    }
    pass.vector[ROW_LABELS] = job_reshaped(&job, node->saved[SAVED_LABELS], 1, &rows);
    pass.vector[LOG_TOTALS] = node->saved[SAVED_TOTALS];
    pass.vector[LOSSES] = job_reshaped(&job, node->gradient, 1, &rows);
    run_pass(&job, &pass);
    xm_allow_tf32(allowed);
    TRY(job_end(&job, &sums, 1));
    if (!sums)
        return XM_OK;
    XStatus status = gradient_add(node, X, sums->dtype == x->dtype ? sums : xm_cast(sums, x->dtype));
    xm_release(sums);
    return status;
}

/* ---- the calls ---- */

static XTensor *linear_loss(const char *call, const XTensor *x, const XTensor *weight, const XTensor *labels,
                            XLoss settings, XDType dtype) {
    TRY_OR_NULL(check_loss(x, weight, labels));
    TRY_OR_NULL(loss_resolve(&settings, labels));
    XTensor *totals = NULL;
    XTensor *losses = survey(x, weight, labels, settings, dtype, &totals);
    if (tape_is_open())
        tape_record(losses, &(Operation){call,
                                         linear_loss_backward,
                                         {x, weight},
                                         {x, weight, labels, totals},
                                         .number = {settings.smoothing, settings.skips},
                                         .whole = {settings.skipped, tf32_is_allowed()}});
    xm_release(totals);
    return loss_finish(losses, labels, settings);
}

XTensor *xm_linear_cross_entropy(const XTensor *x, const XTensor *weight, const XTensor *labels) {
    MAKE_DENSE(x);
    MAKE_DENSE(weight);
    MAKE_DENSE(labels);
    if (!LIVE(x) || !LIVE(weight) || !LIVE(labels))
        return MISSING_RESULT();
    return DELIVER(linear_loss(__func__, x, weight, labels, (XLoss){0}, x->dtype));
}

XTensor *xm_linear_cross_entropy_with(const XTensor *x, const XTensor *weight, const XTensor *labels,
                                      XLoss settings) {
    MAKE_DENSE(x);
    MAKE_DENSE(weight);
    MAKE_DENSE(labels);
    if (!LIVE(x) || !LIVE(weight) || !LIVE(labels))
        return MISSING_RESULT();
    return DELIVER(linear_loss(__func__, x, weight, labels, settings, scalar_wide(x->dtype)));
}
