/* Turns each row in stretches of pairs, whose numbers are one run if they are neighbours, and else two. */
#include "core/layers/rotary.h"
#include "core/cpu/kernels.h"
#include "core/cpu/run.h"
#include "core/cpu/vector.h"
#include "xmem/layers.h"

enum { PAIRS_IN_A_STRETCH = RUN / 2, PAIR_COST = 8 };

/* Arrays of the wide type. */
typedef struct {
    void *result[2];
    const void *x[2], *cosines, *sines;
    int64_t count;
} Stretch;

#define TURN(step, first_result, second_result, first, second) \
    INDEPENDENT_TURNS for (int64_t i = 0; i < count; i++) {    \
        Wide a = (first)[(step)*i];                            \
        Wide b = (second)[(step)*i];                           \
        Wide sine = sense * sines[i];                          \
        (first_result)[(step)*i] = a * cosines[i] - b * sine;  \
        (second_result)[(step)*i] = b * cosines[i] + a * sine; \
    }

#define DEFINE_TURN(name, Real)                                                               \
    VECTORIZED static void name(const Stretch *stretch, bool are_neighbours, double factor) { \
        typedef Real Wide;                                                                    \
        Wide *result = stretch->result[0];                                                    \
        const Wide *x = stretch->x[0];                                                        \
        const Wide *cosines = stretch->cosines;                                               \
        const Wide *sines = stretch->sines;                                                   \
        Wide sense = (Wide)factor;                                                            \
        int64_t count = stretch->count;                                                       \
        if (are_neighbours) {                                                                 \
            TURN(2, result, result + 1, x, x + 1)                                             \
        } else {                                                                              \
            TURN(1, result, (Wide *)stretch->result[1], x, (const Wide *)stretch->x[1])       \
        }                                                                                     \
    }
DEFINE_TURN(turn_f32, float)
DEFINE_TURN(turn_f64, double)

static Run run_in_row(const KernelCall *call, const int64_t *row, int operand, int64_t column,
                      int64_t count) {
    const Operand *whole = &call->operand[operand];
    return (Run){whole, row[operand] + column * last_stride(whole, 1), count};
}

/* `row` has the offset of the row in each operand. */
static void turn_stretch(const KernelCall *call, const int64_t *row, int64_t first, int64_t count) {
    bool are_neighbours = call->parameter[ROTARY_PAIRING] == XM_PAIRS;
    int64_t runs = are_neighbours ? 1 : 2;
    RunBuffer of_result[2];
    RunBuffer of_x[2];
    RunBuffer of_tables[2];
    Run written[2];
    Stretch stretch = {.cosines = run_open(run_in_row(call, row, COSINES, first, count), &of_tables[0]),
                       .sines = run_open(run_in_row(call, row, SINES, first, count), &of_tables[1]),
                       .count = count};
    for (int64_t k = 0; k < runs; k++) {
        int64_t column = are_neighbours ? 2 * first : k * last_dim(&call->operand[COSINES], 1) + first;
        int64_t length = are_neighbours ? 2 * count : count;
        written[k] = run_in_row(call, row, ROTATED, column, length);
        stretch.result[k] = run_room(written[k], &of_result[k]);
        stretch.x[k] = run_open(run_in_row(call, row, UNROTATED, column, length), &of_x[k]);
    }
    (call->operand[ROTATED].dtype == XM_F64 ? turn_f64 : turn_f32)(&stretch, are_neighbours,
                                                                   call->parameter[ROTARY_SENSE]);
    for (int64_t k = 0; k < runs; k++)
        run_close(written[k], &of_result[k]);
}

static void turn_rows(const KernelCall *call, int64_t begin, int64_t end) {
    int64_t pairs = last_dim(&call->operand[COSINES], 1);
    for (int64_t index = begin; index < end; index++) {
        int64_t row[ROTARY_OPERANDS];
        for (int i = 0; i < ROTARY_OPERANDS; i++)
            row[i] = offset_over(&call->operand[i].layout, call->operand[i].layout.rank - 1, index);
        for (int64_t first = 0; first < pairs; first += PAIRS_IN_A_STRETCH)
            turn_stretch(call, row, first, lesser(pairs - first, PAIRS_IN_A_STRETCH));
    }
}

XStatus cpu_rotary(const KernelCall *call) {
    const Operand *table = &call->operand[COSINES];
    cpu_for(call, count_over(&table->layout, table->layout.rank - 1), PAIR_COST * last_dim(table, 1),
            turn_rows);
    return XM_OK;
}
