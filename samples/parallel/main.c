/* Trains a small GPT-2 on the bytes of a file, with each batch divided among several processes:
 *
 *     mpirun -n 2 parallel-mpi FILE ROWS STEPS
 *
 * Each rank takes ROWS windows. The gradients and the loss are members of one packed block, so one call sums
 * them all over the ranks. All ranks start from the same seed and take the same steps, so no weights travel.
 */
#include <inttypes.h>
#include <mpi.h>
#include <stdlib.h>

#include "../transformer/complain.h"
#include "../transformer/forward.h"
#include "../transformer/tokens.h"
#include "sum.h"

enum { SEED = 1, CONTEXT = 32 };

static const Config CONFIG = {.layers = 2,
                              .width = 64,
                              .heads = 2,
                              .vocabulary = 256,
                              .positions = CONTEXT,
                              .inner = 256,
                              .epsilon = 1e-5,
                              .tied = true};
static const XAdamW ADAMW = {
    .rate = 3e-3, .beta1 = 0.9, .beta2 = 0.999, .epsilon = 1e-8, .weight_decay = 0.01};

/* xm_backward adds to gradients that exist, so they stay in the block for good. */
static XTensor *pack_gradients(Model *model, XTensor *loss) {
    XTensor **members = calloc(model->count + 1, sizeof(XTensor *));
    if (!members) {
        complain("there is no memory for the list of gradients");
        return NULL;
    }
    for (size_t i = 0; i < model->count; i++)
        members[i] = model->gradients[i] = xm_zeros(model->pool, XM_F32, xm_shape(model->weights[i]));
    members[model->count] = loss;
    XTensor *block = xm_pack(members, model->count + 1);
    free(members);
    return made(block) ? block : NULL;
}

static bool take_step(const Team *team, Model *model, XTensor *windows, XTensor *block, XTensor *loss) {
    if (!ok(xm_fill(block, 0)))
        return false;
    XTape *tape = xm_tape_begin(model->weights, model->count);
    XTensor *share = xm_scale(forward_loss(model, windows), 1.0 / team->size);
    return ok(xm_backward(tape, share, model->gradients)) && ok(xm_assign(loss, share)) &&
           sum_over_ranks(block) &&
           ok(xm_adamw(model->weights, model->gradients, model->means, model->squares, model->count,
                       ++model->step, ADAMW));
}

static bool print_loss(int64_t step, const XTensor *loss) {
    float nats = 0;
    return ok(xm_read(loss, &nats, sizeof nats)) && printf("step %" PRId64 "  loss %#.9g\n", step, nats) > 0;
}

static bool train(const Team *team, Model *model, const char *path, int64_t rows, int64_t steps) {
    XTensor *tokens = tokens_load(path, CONFIG.vocabulary, CONTEXT + 1);
    if (!tokens || !ok(model_draw_weights(model, XM_F32, SEED)) || !ok(model_start_averages(model)))
        return false;
    XTensor *loss = xm_zeros(model->pool, XM_F32, XM_SCALAR);
    XTensor *block = pack_gradients(model, loss);
    bool fine = block;
    while (fine && model->step < steps) {
        XScope scope = xm_scope_begin();
        uint64_t first = (uint64_t)((model->step * team->size + team->rank) * rows);
        fine = take_step(team, model, tokens_draw(tokens, SEED, first, rows, CONTEXT, model->pool), block,
                         loss) &&
               (team->rank > 0 || print_loss(model->step, loss));
        xm_scope_end(scope);
    }
    return fine;
}

/* The ranks on one machine take its GPUs in turn. A call of MPI that fails ends them all. */
static Team join_team(void) {
    Team team = {0};
    int threading = 0;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &threading); /* xmem's workers never call MPI */
    MPI_Comm_rank(MPI_COMM_WORLD, &team.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &team.size);

    MPI_Comm machine = MPI_COMM_NULL;
    int place = 0;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine);
    MPI_Comm_rank(machine, &place);
    MPI_Comm_free(&machine);
    int gpus = xm_gpu_count();
    team.device = gpus > 0 ? place % gpus : XM_CPU;
    return team;
}

/* 0 unless the text is a number from 1 to a million. */
static int64_t count_in(const char *text) {
    char *rest = NULL;
    long count = strtol(text, &rest, 10);
    return !*rest && count >= 1 && count <= 1000000 ? count : 0;
}

int main(int argc, char **argv) {
    if (argc != 4 || !count_in(argv[2]) || !count_in(argv[3])) {
        complain("give FILE ROWS STEPS, with both numbers from 1 to 1000000");
        return 2;
    }
    Team team = join_team();
    Model model = {0};
    XScope scope = xm_scope_begin();
    if (!sum_begin(&team) || !model_new(&model, CONFIG, xm_pool(team.device), XM_F32) ||
        !train(&team, &model, argv[1], count_in(argv[2]), count_in(argv[3])))
        return MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE); /* the others would wait for this rank */
    xm_scope_end(scope);
    model_free(&model);
    sum_end();
    return MPI_Finalize();
}
