#include "core/attention/cuda/graph.h"

#ifdef HAS_CUDNN

typedef cudnnBackendDescriptor_t Descriptor;

enum { RANK = 4, MOST_OPERATIONS = 16, MOST_ENGINES = 8 };

/* The tensors that have data, after Q, K, V and ATTENDED. Each has its number plus 1 for an id. */
enum { LOG_TOTALS = ATTENDED + 1, SCALE, HIDDEN_SCORE, REAL_TENSORS };

/* ---- descriptors ---- */

/* It describes one thing at a time. After a failure its calls do nothing. */
typedef struct {
    const Cudnn *cudnn;
    cudnnStatus_t status;
    Descriptors made;
    Descriptor operations[MOST_OPERATIONS];
    int operation_count;
} Builder;

static Descriptor latest(const Builder *builder) {
    return builder->status == CUDNN_STATUS_SUCCESS ? builder->made.at[builder->made.count - 1] : NULL;
}

static Descriptor begin(Builder *builder, cudnnBackendDescriptorType_t type) {
    if (builder->status == CUDNN_STATUS_SUCCESS)
        builder->status =
            builder->cudnn->cudnnBackendCreateDescriptor(type, &builder->made.at[builder->made.count]);
    builder->made.count += builder->status == CUDNN_STATUS_SUCCESS;
    return latest(builder);
}

static void set(Builder *builder, cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                int64_t count, const void *values) {
    if (builder->status == CUDNN_STATUS_SUCCESS)
        builder->status =
            builder->cudnn->cudnnBackendSetAttribute(latest(builder), name, type, count, values);
}

#define SET(builder, name, type, Type, value) \
    set(builder, CUDNN_ATTR_##name, CUDNN_TYPE_##type, 1, &(Type){value})
#define LINK(builder, name, descriptor) SET(builder, name, BACKEND_DESCRIPTOR, Descriptor, descriptor)

static Descriptor finish(Builder *builder) {
    if (builder->status == CUDNN_STATUS_SUCCESS)
        builder->status = builder->cudnn->cudnnBackendFinalize(latest(builder));
    return latest(builder);
}

/* Returns how many values there are, up to `most`. */
static int64_t get(Builder *builder, Descriptor descriptor, cudnnBackendAttributeName_t name,
                   cudnnBackendAttributeType_t type, int64_t most, void *values) {
    int64_t count = 0;
    if (builder->status == CUDNN_STATUS_SUCCESS)
        builder->status =
            builder->cudnn->cudnnBackendGetAttribute(descriptor, name, type, most, &count, values);
    return builder->status == CUDNN_STATUS_SUCCESS ? lesser(count, most) : 0;
}

static void destroy_all(const Cudnn *cudnn, Descriptors *descriptors) {
    while (descriptors->count > 0)
        cudnn->cudnnBackendDestroyDescriptor(descriptors->at[--descriptors->count]);
}

/* ---- tensors ---- */

/* [sequences, heads, rows, columns] */
typedef struct {
    cudnnDataType_t type;
    int64_t dim[RANK], stride[RANK];
} Form;

static Form row_major(cudnnDataType_t type, int64_t sequences, int64_t heads, int64_t rows, int64_t columns) {
    return (Form){
        type, {sequences, heads, rows, columns}, {heads * rows * columns, rows * columns, columns, 1}};
}

static Form retyped(Form form, cudnnDataType_t type) {
    form.type = type;
    return form;
}

/* One that is not among the real ones never leaves the kernel. */
static Descriptor tensor(Builder *builder, int number, Form form) {
    begin(builder, CUDNN_BACKEND_TENSOR_DESCRIPTOR);
    SET(builder, TENSOR_UNIQUE_ID, INT64, int64_t, number + 1);
    SET(builder, TENSOR_DATA_TYPE, DATA_TYPE, cudnnDataType_t, form.type);
    set(builder, CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, RANK, form.dim);
    set(builder, CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, RANK, form.stride);
    SET(builder, TENSOR_BYTE_ALIGNMENT, INT64, int64_t, 16);
    SET(builder, TENSOR_IS_VIRTUAL, BOOLEAN, bool, number >= REAL_TENSORS);
    SET(builder, TENSOR_IS_BY_VALUE, BOOLEAN, bool, number == SCALE || number == HIDDEN_SCORE);
    return finish(builder);
}

static Descriptor interim(Builder *builder, Form form) {
    return tensor(builder, REAL_TENSORS + builder->made.count, form);
}

static Descriptor scalar(Builder *builder, int number) {
    return tensor(builder, number, row_major(CUDNN_DATA_FLOAT, 1, 1, 1, 1));
}

static cudnnDataType_t type_of(const Problem *problem) {
    return problem->dtype == XM_BF16 ? CUDNN_DATA_BFLOAT16 : CUDNN_DATA_HALF;
}

/* The keys come transposed. */
static Descriptor operand(Builder *builder, const Problem *problem, int role) {
    const int64_t *stride = problem->stride[role];
    int rows = role == K ? 3 : 2;
    int columns = role == K ? 2 : 3;
    Form form = {type_of(problem),
                 {problem->sequences, has_row_per_key(role) ? problem->key_heads : problem->heads},
                 {stride[0], stride[1]}};
    form.dim[rows] = problem->positions;
    form.stride[rows] = stride[2];
    form.dim[columns] = problem->width;
    form.stride[columns] = 1;
    return tensor(builder, role, form);
}

/* ---- operations, each of which returns its result ---- */

static Descriptor add_operation(Builder *builder, Descriptor result) {
    builder->operations[builder->operation_count++] = finish(builder);
    return result;
}

static Descriptor product(Builder *builder, Descriptor result, Descriptor a, Descriptor b) {
    begin(builder, CUDNN_BACKEND_MATMUL_DESCRIPTOR);
    SET(builder, MATMUL_COMP_TYPE, DATA_TYPE, cudnnDataType_t, CUDNN_DATA_FLOAT);
    Descriptor kind = finish(builder);
    begin(builder, CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR);
    LINK(builder, OPERATION_MATMUL_DESC, kind);
    LINK(builder, OPERATION_MATMUL_ADESC, a);
    LINK(builder, OPERATION_MATMUL_BDESC, b);
    LINK(builder, OPERATION_MATMUL_CDESC, result);
    return add_operation(builder, result);
}

static Descriptor reduction(Builder *builder, Descriptor result, cudnnReduceTensorOp_t fold, Descriptor x) {
    begin(builder, CUDNN_BACKEND_REDUCTION_DESCRIPTOR);
    SET(builder, REDUCTION_COMP_TYPE, DATA_TYPE, cudnnDataType_t, CUDNN_DATA_FLOAT);
    SET(builder, REDUCTION_OPERATOR, REDUCTION_OPERATOR_TYPE, cudnnReduceTensorOp_t, fold);
    Descriptor kind = finish(builder);
    begin(builder, CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR);
    LINK(builder, OPERATION_REDUCTION_DESC, kind);
    LINK(builder, OPERATION_REDUCTION_XDESC, x);
    LINK(builder, OPERATION_REDUCTION_YDESC, result);
    return add_operation(builder, result);
}

typedef struct {
    cudnnPointwiseMode_t mode;
    Descriptor x, b, t; /* as many as the mode takes */
    int64_t axis;       /* of an index */
} Formula;

static Descriptor pointwise(Builder *builder, Descriptor result, Formula formula) {
    begin(builder, CUDNN_BACKEND_POINTWISE_DESCRIPTOR);
    SET(builder, POINTWISE_MODE, POINTWISE_MODE, cudnnPointwiseMode_t, formula.mode);
    SET(builder, POINTWISE_MATH_PREC, DATA_TYPE, cudnnDataType_t,
        formula.mode == CUDNN_POINTWISE_CMP_GE ? CUDNN_DATA_BOOLEAN : CUDNN_DATA_FLOAT);
    if (formula.mode == CUDNN_POINTWISE_GEN_INDEX)
        SET(builder, POINTWISE_AXIS, INT64, int64_t, formula.axis);
    Descriptor kind = finish(builder);
    begin(builder, CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
    LINK(builder, OPERATION_POINTWISE_PW_DESCRIPTOR, kind);
    LINK(builder, OPERATION_POINTWISE_XDESC, formula.x);
    if (formula.b)
        LINK(builder, OPERATION_POINTWISE_BDESC, formula.b);
    if (formula.t)
        LINK(builder, OPERATION_POINTWISE_TDESC, formula.t);
    LINK(builder, OPERATION_POINTWISE_YDESC, result);
    return add_operation(builder, result);
}

#define MAP(builder, form, mode, ...) \
    pointwise(builder, interim(builder, form), (Formula){CUDNN_POINTWISE_##mode, __VA_ARGS__})

/* ---- the graph: cuDNN knows attention by exactly this pattern ---- */

static Descriptor hide_later_keys(Builder *builder, Form pairs, Descriptor scores) {
    Descriptor query = MAP(builder, retyped(pairs, CUDNN_DATA_INT32), GEN_INDEX, scores, .axis = 2);
    Descriptor key = MAP(builder, retyped(pairs, CUDNN_DATA_INT32), GEN_INDEX, scores, .axis = 3);
    Descriptor is_seen = MAP(builder, retyped(pairs, CUDNN_DATA_BOOLEAN), CMP_GE, query, key);
    Descriptor hidden = scalar(builder, HIDDEN_SCORE);
    return MAP(builder, pairs, BINARY_SELECT, scores, hidden, is_seen);
}

static Descriptor softmax(Builder *builder, Form pairs, Descriptor scores, cudnnDataType_t type) {
    Form rows = row_major(CUDNN_DATA_FLOAT, pairs.dim[0], pairs.dim[1], pairs.dim[2], 1);
    Descriptor most = reduction(builder, interim(builder, rows), CUDNN_REDUCE_TENSOR_MAX, scores);
    Descriptor exponents = MAP(builder, pairs, SUB, scores, most);
    Descriptor powers = MAP(builder, pairs, EXP, exponents);
    Descriptor total = reduction(builder, interim(builder, rows), CUDNN_REDUCE_TENSOR_ADD, powers);
    Descriptor logarithm = MAP(builder, rows, LOG, total);
    pointwise(builder, tensor(builder, LOG_TOTALS, rows), (Formula){CUDNN_POINTWISE_ADD, most, logarithm});
    return MAP(builder, retyped(pairs, type), DIV, powers, total);
}

static Descriptor describe_graph(Builder *builder, cudnnHandle_t handle, const Problem *problem) {
    Descriptor rows[ATTENDED + 1];
    for (int role = Q; role <= ATTENDED; role++)
        rows[role] = operand(builder, problem, role);
    Descriptor scale = scalar(builder, SCALE);
    Form pairs = row_major(CUDNN_DATA_FLOAT, problem->sequences, problem->heads, problem->positions,
                           problem->positions);

    Descriptor products = product(builder, interim(builder, pairs), rows[Q], rows[K]);
    Descriptor scores = MAP(builder, pairs, MUL, products, scale);
    if (problem->is_causal)
        scores = hide_later_keys(builder, pairs, scores);
    product(builder, rows[ATTENDED], softmax(builder, pairs, scores, type_of(problem)), rows[V]);

    begin(builder, CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
    set(builder, CUDNN_ATTR_OPERATIONGRAPH_OPS, CUDNN_TYPE_BACKEND_DESCRIPTOR, builder->operation_count,
        builder->operations);
    SET(builder, OPERATIONGRAPH_HANDLE, HANDLE, cudnnHandle_t, handle);
    return finish(builder);
}

/* ---- plans ---- */

/* Returns how many there are, the best first. */
static int64_t suggest_engines(Builder *builder, Descriptor graph, Descriptor *configurations) {
    begin(builder, CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
    LINK(builder, ENGINEHEUR_OPERATION_GRAPH, graph);
    SET(builder, ENGINEHEUR_MODE, HEUR_MODE, cudnnBackendHeurMode_t, CUDNN_HEUR_MODE_A);
    Descriptor heuristics = finish(builder);
    for (int i = 0; i < MOST_ENGINES; i++)
        configurations[i] = begin(builder, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
    return get(builder, heuristics, CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR,
               MOST_ENGINES, configurations);
}

static void check_numerics(Builder *builder, Descriptor configuration) {
    Descriptor engine = begin(builder, CUDNN_BACKEND_ENGINE_DESCRIPTOR);
    get(builder, configuration, CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &engine);
    cudnnBackendNumericalNote_t notes[CUDNN_NUMERICAL_NOTE_TYPE_COUNT];
    int64_t count = get(builder, engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE,
                        COUNT_OF(notes), notes);
    for (int64_t i = 0; i < count; i++)
        if (notes[i] == CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC ||
            notes[i] == CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION)
            builder->status = CUDNN_STATUS_NOT_SUPPORTED;
}

static void try_engine(Builder *builder, cudnnHandle_t handle, Descriptor configuration, Plan *plan) {
    builder->status = CUDNN_STATUS_SUCCESS;
    check_numerics(builder, configuration);
    begin(builder, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
    LINK(builder, EXECUTION_PLAN_ENGINE_CONFIG, configuration);
    SET(builder, EXECUTION_PLAN_HANDLE, HANDLE, cudnnHandle_t, handle);
    get(builder, finish(builder), CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1,
        &plan->workspace);
    plan->descriptor = latest(builder);
}

cudnnStatus_t plan_make(const Cudnn *cudnn, cudnnHandle_t handle, const Problem *problem, Plan *plan) {
    Builder builder = {cudnn};
    Descriptor configurations[MOST_ENGINES];
    int64_t count = suggest_engines(&builder, describe_graph(&builder, handle, problem), configurations);
    if (builder.status == CUDNN_STATUS_SUCCESS)
        builder.status = CUDNN_STATUS_NOT_SUPPORTED;
    for (int64_t i = 0; i < count && cudnn_refuses(builder.status); i++)
        try_engine(&builder, handle, configurations[i], plan);
    plan->parts = builder.made;
    if (builder.status != CUDNN_STATUS_SUCCESS)
        plan_destroy(cudnn, plan);
    return builder.status;
}

void plan_destroy(const Cudnn *cudnn, Plan *plan) {
    destroy_all(cudnn, &plan->parts);
    *plan = (Plan){NULL};
}

cudnnStatus_t plan_run(const Cudnn *cudnn, cudnnHandle_t handle, const Plan *plan, const Heads *heads,
                       float *log_totals, void *workspace) {
    static const int64_t ids[REAL_TENSORS] = {Q + 1,          K + 1,     V + 1,           ATTENDED + 1,
                                              LOG_TOTALS + 1, SCALE + 1, HIDDEN_SCORE + 1};
    _Alignas(16) float scale = (float)heads->scale;
    _Alignas(16) float hidden_score = -INFINITY;
    void *data[REAL_TENSORS] = {[LOG_TOTALS] = log_totals, [SCALE] = &scale, [HIDDEN_SCORE] = &hidden_score};
    for (int role = Q; role <= ATTENDED; role++)
        data[role] = heads->operand[role].data;
    int64_t count = heads->reach < heads->keys ? REAL_TENSORS : HIDDEN_SCORE;

    Builder builder = {cudnn};
    begin(&builder, CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
    set(&builder, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, count, ids);
    set(&builder, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, count, data);
    SET(&builder, VARIANT_PACK_WORKSPACE, VOID_PTR, void *, workspace);
    Descriptor pack = finish(&builder);
    cudnnStatus_t status = pack ? cudnn->cudnnBackendExecute(handle, plan->descriptor, pack) : builder.status;
    destroy_all(cudnn, &builder.made);
    return status;
}

#endif
