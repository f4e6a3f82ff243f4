/* Scores a text. Each token but the first is predicted once: in whole windows, and what remains in a shorter
 * one. */
#include <math.h>

#include "commands.h"
#include "complain.h"
#include "forward.h"
#include "tokens.h"

static XStatus copy_product(XTensor *place, XTensor *x, const XTensor *weight) {
    XScope scope = xm_scope_begin();
    XTensor *product = xm_matmul(as_dtype(x, XM_F32), weight);
    XStatus status = xm_copy_many(&place, &product, 1);
    xm_scope_end(scope);
    return status;
}

/* In f32, from a state [rows, width]. A part and its weights are small beside the output layer, whatever the
 * limit, which so changes no bit. */
static XStatus copy_logits(const Model *model, XTensor *state, XTensor *logits) {
    enum { PARTS = 8, ROUND = 64 };
    int64_t classes = (model->config.vocabulary / PARTS / ROUND + 1) * ROUND;
    int64_t rows = lesser(model->config.width, classes);
    XStatus status = state && logits ? XM_OK : xm_last_status();
    for (int64_t first = 0; status == XM_OK && first < model->config.vocabulary; first += classes) {
        XScope scope = xm_scope_begin();
        XTensor *weight = as_dtype(xm_slice(model->output.weight, 0, first, first + classes, 1), XM_F32);
        XTensor *columns = xm_slice(logits, 1, first, first + classes, 1);
        for (int64_t row = 0; status == XM_OK && row < xm_shape(state).dim[0]; row += rows)
            status = copy_product(xm_slice(columns, 0, row, row + rows, 1),
                                  xm_slice(state, 0, row, row + rows, 1), xm_transpose(weight, 0, 1));
        xm_scope_end(scope);
    }
    return status;
}

bool score(const Model *model, XTensor *tokens, const Options *options, Progress *progress) {
    int64_t total = xm_element_count(tokens) - 1;
    XTensor *logits = NULL;
    if (options->logits &&
        !made(logits = xm_empty(xm_pool(XM_CPU), XM_F32, XM_SHAPE(total, model->config.vocabulary))))
        return false;

    for (int64_t done = 0, count = 0; done < total; done += count) {
        int64_t length = lesser(options->context, total - done);
        int64_t rows = lesser(options->batch, (total - done) / length);
        count = rows * length;

        XScope scope = xm_scope_begin();
        XTensor *windows = tokens_cut(tokens, done, rows, length, model->pool);
        XTensor *state = forward_state(model, xm_select(windows, 0, INPUTS), 0, NULL);
        bool scored =
            progress_add(progress, forward_state_loss(model, state, xm_select(windows, 0, LABELS)), count) &&
            (!logits || ok(copy_logits(model, xm_reshape(state, XM_SHAPE(count, model->config.width)),
                                       xm_slice(logits, 0, done, done + count, 1))));
        xm_scope_end(scope);
        if (!scored || !ok(xm_pool_step(model->pool)))
            return false;
    }
    if (!progress_sum_up(progress))
        return false;
    double loss = progress->nats / progress->tokens;
    printf("\nScored %.0f tokens: loss %#.9g nats, perplexity %.6g\n", progress->tokens, loss, exp(loss));
    return !logits || ok(xm_save_npy(options->logits, logits));
}
