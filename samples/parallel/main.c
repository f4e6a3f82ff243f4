/* Trains a small GPT-2 on the bytes of a file, with each batch divided among several processes:
 *
 *     mpirun -n 2 parallel-mpi FILE ROWS STEPS
 *
 * Each rank takes ROWS windows. The gradients and the loss are members of one packed block, so one call sums
 * them all over the ranks. All ranks start from the same seed and take the same steps, so no weights travel.
 */
#include <inttypes.h>
#include <stdlib.h>

#include "../gpt2/complain.h"
#include "../gpt2/model.h"
#include "../gpt2/tokens.h"
#include "team.h"

enum { SEED = 1, CONTEXT = 32 };

static const Config CONFIG = {.layers = 2,
                              .width = 64,
                              .heads = 2,
                              .vocabulary = 256,
                              .positions = CONTEXT,
                              .inner = 256,
                              .epsilon = 1e-5};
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
    XTensor *share = xm_scale(model_loss(model, windows), 1.0 / team->size);
    return ok(xm_backward(tape, share, model->gradients)) && ok(xm_assign(loss, share)) &&
           team_sum(team, block) &&
           ok(xm_adamw(model->weights, model->gradients, model->means, model->squares, model->count,
                       ++model->step, ADAMW));
}

static bool print_loss(int64_t step, const XTensor *loss) {
    float nats = 0;
    return ok(xm_read(loss, &nats, sizeof nats)) && printf("step %" PRId64 "  loss %#.9g\n", step, nats) > 0;
}

static bool train(const Team *team, Model *model, const char *path, int64_t rows, int64_t steps) {
    XTensor *tokens = tokens_load(path, CONFIG.vocabulary, CONTEXT + 1);
    if (!tokens || !ok(model_draw_weights(model, SEED)) || !ok(model_start_averages(model)))
        return false;
    XTensor *loss = xm_zeros(model->pool, XM_F32, XM_SCALAR);
    XTensor *block = pack_gradients(model, loss);
    bool fine = block;
    while (fine && model->step < steps) {
        XScope scope = xm_scope_begin();
        int64_t first = (model->step * team->size + team->rank) * rows;
        fine = take_step(team, model, tokens_draw(tokens, SEED, first, rows, CONTEXT, model->pool), block,
                         loss) &&
               (team->rank > 0 || print_loss(model->step, loss));
        xm_scope_end(scope);
    }
    return fine;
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
    Team team;
    Model model = {0};
    XScope scope = xm_scope_begin();
    bool done = team_join(&team) && model_new(&model, CONFIG, team.pool) &&
                train(&team, &model, argv[1], count_in(argv[2]), count_in(argv[3]));
    xm_scope_end(scope);
    model_free(&model);
    team_leave(done);
    return done ? EXIT_SUCCESS : EXIT_FAILURE;
}
