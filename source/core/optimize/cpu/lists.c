/* The workers share a table's tiles, and take each in runs. */
#include "core/cpu/kernels.h"
#include "core/cpu/run.h"
#include "core/cpu/vector.h"
#include "core/optimize/steps.h"

/* ---- runs ---- */

/* A tile's operands: the call's own, or those that `flat` is made into. */
static const Operand *operands_of(const KernelCall *call, Tile tile, Operand flat[MOST_ROLES]) {
    if (call->table->is_strided)
        return call->operand;
    for (int role = 0; role < MOST_ROLES; role++) {
        flat[role].data = tile.entry->data[role];
        flat[role].entries = -1;
        flat[role].dtype = role_dtype(tile.entry->dtype, role);
        flat[role].access = role == GRADIENT ? XM_READ : XM_READ_WRITE;
        flat[role].layout.rank = 1;
        flat[role].layout.dim[0] = tile.entry->count;
        flat[role].layout.stride[0] = 1;
    }
    return flat;
}

/* Most runs of a sparse gradient lie between two of its entries. */
static void *open_sparse(Run run, int components, RunBuffer *buffer) {
    const Operand *sparse = run.operand;
    int64_t stride = last_stride(sparse, 1);
    int64_t last = run.offset + (run.count - 1) * stride;
    Operand near = *sparse;
    int64_t first = first_entry_from(sparse, run.offset / components);
    near.entries = first_entry_from(sparse, last / components + 1) - first;
    memset(buffer, 0, (size_t)run.count * xm_dtype_size(run_dtype(sparse->dtype)));
    if (near.entries == 0)
        return buffer;
    near.keys += first;
    near.data += (size_t)(first * components) * xm_dtype_size(sparse->dtype);
    for (int64_t i = 0; i < run.count; i++)
        store_f64(run_dtype(sparse->dtype), buffer, i,
                  sparse_number(&near, components, run.offset + i * stride));
    return buffer;
}

static void for_tiles(const KernelCall *call, KernelPart *body) {
    const Table *table = call->table;
    int64_t numbers = 0;
    for (int i = 0; i < table->count; i++)
        numbers += table->entry[i].count;
    cpu_for(call, tiles_in(table), divided_up(numbers, tiles_in(table)) * table->roles, body);
}

/* ---- steps ---- */

/* A run of each role, in the wide type. */
typedef struct {
    void *array[MOST_ROLES];
    int64_t count;
    XDType dtype;     /* of the first role as it is stored */
    uint32_t counter; /* for the noise of its first number */
} Numbers;

typedef void Update(const Numbers *numbers, const double *parameters);

static void update_tile(const KernelCall *call, Tile tile, Update *update) {
    const double factor[MAX_PARAMETERS] = {call->id == KERNEL_RESCALE ? sums_of(call)[FACTOR] : 0};
    Operand flat[MOST_ROLES];
    const Operand *operands = operands_of(call, tile, flat);
    RunBuffer buffers[MOST_ROLES];
    Run runs[MOST_ROLES];
    Numbers numbers = {.dtype = tile.entry->dtype};
    for (int64_t index = tile.begin; index < tile.end; index += numbers.count) {
        numbers.count = run_length(&operands[VALUE], index, tile.end);
        numbers.counter = noise_counter(call->seed, tile.entry, index);
        for (int role = 0; role < call->table->roles; role++) {
            runs[role] = (Run){&operands[role], operand_offset(&operands[role], index), numbers.count};
            numbers.array[role] = operands[role].entries < 0
                                      ? run_open(runs[role], &buffers[role])
                                      : open_sparse(runs[role], tile.entry->components, &buffers[role]);
        }
        update(&numbers, call->id == KERNEL_RESCALE ? factor : call->parameter);
        for (int role = 0; role < call->table->roles; role++)
            run_close(runs[role], &buffers[role]);
    }
}

#define DEFINE_UPDATE(name, step, roles, Real, rounds)                                                   \
    VECTORIZED static void name(const Numbers *numbers, const double *parameters) {                      \
        const Numbers run = *numbers;                                                                    \
        const Precision precision = precision_of(run.dtype);                                             \
        Real p[MAX_PARAMETERS];                                                                          \
        for (int k = 0; k < MAX_PARAMETERS; k++)                                                         \
            p[k] = (Real)parameters[k];                                                                  \
        INDEPENDENT_TURNS for (int i = 0; i < (int)run.count; i++) {                                     \
            Real x[MOST_ROLES] = {0};                                                                    \
            for (int role = 0; role < (roles); role++)                                                   \
                x[role] = ((const Real *)run.array[role])[i];                                            \
            uint32_t noise = step_noise(run.counter + (uint32_t)i, (float)x[VALUE], (float)x[GRADIENT]); \
            step(x, p);                                                                                  \
            if (rounds)                                                                                  \
                x[VALUE] = round_stochastically(precision, (float)x[VALUE], noise);                      \
            for (int role = 0; role < (roles); role++)                                                   \
                if (role != GRADIENT)                                                                    \
                    ((Real *)run.array[role])[i] = x[role];                                              \
        }                                                                                                \
    }

#define DEFINE_KERNEL(name, roles)                                                                   \
    DEFINE_UPDATE(name##_narrow_run, name##_f32, roles, float, true)                                 \
    DEFINE_UPDATE(name##_f32_run, name##_f32, roles, float, false)                                   \
    DEFINE_UPDATE(name##_f64_run, name##_f64, roles, double, false)                                  \
    static void name##_tiles(const KernelCall *call, int64_t begin, int64_t end) {                   \
        for (int64_t index = begin; index < end; index++) {                                          \
            Tile tile = tile_at(call->table, index);                                                 \
            Update *wide = tile.entry->dtype == XM_F64 ? name##_f64_run : name##_f32_run;            \
            update_tile(call, tile,                                                                  \
                        rounds_stochastically(roles, tile.entry->dtype) ? name##_narrow_run : wide); \
        }                                                                                            \
    }                                                                                                \
    XStatus cpu_##name(const KernelCall *call) {                                                     \
        if (call->id != KERNEL_RESCALE || sums_of(call)[FACTOR] != 1)                                \
            for_tiles(call, name##_tiles);                                                           \
        return XM_OK;                                                                                \
    }

STEPS(DEFINE_KERNEL)

/* ---- the norm ---- */

/* Each position in a run has a sum of its own. Only f64 needs the scale. */
VECTORIZED static double squares_in(const Operand *operand, Tile tile, double scale) {
    int64_t used = lesser(RUN, tile.end - tile.begin);
    double sums[RUN];
    memset(sums, 0, (size_t)used * sizeof *sums);
    RunBuffer buffer;
    for (int64_t index = tile.begin, count = 0; index < tile.end; index += count) {
        count = run_length(operand, index, tile.end);
        const void *array = run_open((Run){operand, operand_offset(operand, index), count}, &buffer);
        const double *wide = array;
        const float *narrow = array;
        if (operand->dtype == XM_F64)
            for (int64_t i = 0; i < count; i++)
                sums[i] += (wide[i] * scale) * (wide[i] * scale);
        else
            for (int64_t i = 0; i < count; i++)
                sums[i] += (double)narrow[i] * narrow[i];
    }
    for (; used > 1; used -= used / 2)
        for (int64_t i = 0; i < used / 2; i++)
            sums[i] += sums[used - used / 2 + i];
    return sums[0];
}

static void sum_tiles(const KernelCall *call, int64_t begin, int64_t end) {
    Operand flat[MOST_ROLES];
    for (int64_t index = begin; index < end; index++) {
        Tile tile = tile_at(call->table, index);
        const Operand *operand = operands_of(call, tile, flat);
        double squares = squares_in(operand, tile, 1);
        double scale = operand->dtype == XM_F64 ? scale_for_squares(squares) : 1;
        sums_of(call)[FIRST_SUM + tile.number] =
            sqrt(scale == 1 ? squares : squares_in(operand, tile, scale)) / scale;
    }
}

XStatus cpu_sum_squares(const KernelCall *call) {
    for_tiles(call, sum_tiles);
    return XM_OK;
}

static double squares_of_tiles(const KernelCall *call, double scale) {
    const double *norms = sums_of(call);
    double squares = 0;
    for (int64_t i = FIRST_SUM, length = operand_count(&call->operand[1]); i < length; i++)
        squares += (norms[i] * scale) * (norms[i] * scale);
    return squares;
}

XStatus cpu_total_norm(const KernelCall *call) {
    double squares = squares_of_tiles(call, 1);
    double scale = scale_for_squares(squares);
    deliver_norm(call, sqrt(scale == 1 ? squares : squares_of_tiles(call, scale)) / scale);
    return XM_OK;
}
