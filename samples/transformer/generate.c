/* Continues a prompt a token at a time. The keys and values of earlier positions stay in a cache. */
#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "commands.h"
#include "complain.h"
#include "forward.h"
#include "seed.h"

enum { MOST_IN_A_PASS = 512 }; /* of a prompt's tokens */

/* ---- choosing a token ---- */

/* Draws from the --top-k likeliest tokens, and of those from the fewest whose shares reach --top-p. */
static XTensor *draw(XTensor *logits, const Options *options, double chance) {
    int64_t vocabulary = xm_element_count(logits);
    XTensor *tokens = NULL;
    XTensor *best = xm_top_k(logits, 0, options->top_k ? lesser(options->top_k, vocabulary) : vocabulary,
                             XM_FALLING, &tokens);
    XTensor *shares = xm_softmax(xm_scale(xm_cast(best, XM_F64), fmin(1 / options->temperature, 1e30)), 0);
    XTensor *sums = xm_cumsum(shares, 0);
    XTensor *enough = xm_scale(xm_select(sums, 0, -1), options->top_p);
    XTensor *kept = xm_gather(sums, 0, xm_sum(xm_less(sums, enough), XM_ALL_AXES));
    return xm_gather(tokens, 0, xm_sum(xm_less(sums, xm_scale(kept, chance)), XM_ALL_AXES));
}

static bool choose(XTensor *logits, const Options *options, int64_t number, int64_t *token) {
    double chance = (double)(seed_at((uint64_t)options->seed, (uint64_t)number) >> 11) * 0x1p-53;
    XTensor *greatest = as_dtype(xm_max(logits, XM_ALL_AXES), XM_F32);
    XTensor *choice =
        options->temperature > 0 ? draw(logits, options, chance) : xm_argmax(logits, XM_ALL_AXES);
    float logit = 0;
    return ok(xm_read(greatest, &logit, sizeof logit)) && ok(xm_read(choice, token, sizeof *token)) &&
           (isfinite(logit) || complain("the logits for token %" PRId64 " are not finite", number + 1));
}

/* ---- passes ---- */

typedef struct {
    const Model *model;
    Cache *caches;
    int64_t position; /* of the next token to be fed */
} Reader;

static bool make_caches(Reader *reader, int64_t positions) {
    const Model *model = reader->model;
    XShape shape = XM_SHAPE(1, positions, model->config.key_heads, model->config.head_width);
    if (!(reader->caches = calloc((size_t)model->config.layers, sizeof(Cache))))
        return complain("there is no memory for the list of caches");
    for (Cache *cache = reader->caches; cache < reader->caches + model->config.layers; cache++)
        if (!made(cache->keys = xm_empty(model->pool, model->dtype, shape)) ||
            !made(cache->values = xm_empty(model->pool, model->dtype, shape)))
            return false;
    return true;
}

/* Feeds a vector of tokens from the host, and returns the logits that follow the last. */
static XTensor *feed(Reader *reader, XTensor *tokens) {
    const Model *model = reader->model;
    XTensor *state = NULL;
    for (int64_t done = 0; done < xm_element_count(tokens); done += MOST_IN_A_PASS) {
        XTensor *part = xm_cast(xm_slice(tokens, 0, done, done + MOST_IN_A_PASS, 1), XM_I64);
        xm_release(state);
        if (xm_flush(&part, 1, model->pool) != XM_OK ||
            !(state = forward_state(model, xm_unsqueeze(part, 0), reader->position, reader->caches)))
            return NULL;
        reader->position += xm_element_count(part);
    }
    XTensor *last = xm_select(xm_select(state, 0, 0), 0, -1);
    return xm_linear(last, xm_transpose(model->output.weight, 0, 1), XM_NONE);
}

/* ---- the loop ---- */

static bool is_end(const Config *config, int64_t token) {
    for (int i = 0; i < config->end_count; i++)
        if (config->end_tokens[i] == token)
            return true;
    return false;
}

/* As text if all tokens are bytes, with any that might steer a terminal as \xNN. */
static void print_token(int64_t token, bool is_byte, bool is_first) {
    if (is_byte)
        printf(isprint((int)token) || token == '\n' || token == '\t' ? "%c" : "\\x%02x", (int)token);
    else
        printf(is_first ? "%" PRId64 : " %" PRId64, token);
    fflush(stdout);
}

typedef struct {
    int64_t *tokens, count;
    bool has_ended;
    double began, first_at, last_at;
} Answer;

static bool write_answer(Reader *reader, XTensor *prompt, const Options *options, int64_t most,
                         Answer *answer) {
    const Model *model = reader->model;
    answer->began = seconds_now();
    while (answer->count < most && !answer->has_ended) {
        int64_t *token = &answer->tokens[answer->count];
        XScope scope = xm_scope_begin();
        XTensor *fresh =
            answer->count ? xm_from_host(xm_pool(XM_CPU), XM_I64, XM_SHAPE(1), token - 1) : prompt;
        bool chosen = choose(feed(reader, fresh), options, answer->count, token);
        xm_scope_end(scope);
        if (!chosen || !ok(xm_pool_step(model->pool)))
            return false;

        answer->last_at = seconds_now();
        if (answer->count++ == 0)
            answer->first_at = answer->last_at;
        answer->has_ended = !options->endless && is_end(&model->config, *token);
        print_token(*token, options->bytes && model->config.vocabulary <= 256, answer->count == 1);
    }
    return true;
}

static void sum_up(const Answer *answer, int64_t prompt_count, const Options *options) {
    const char *reason = answer->count < options->tokens ? "the model's last position" : "--tokens";
    printf("Generated %" PRId64 " tokens, up to %s:\n", answer->count,
           answer->has_ended ? "the end token" : reason);
    printf("  %-24s%15.1f tokens a second\n", "prompt",
           (double)prompt_count / (answer->first_at - answer->began));
    if (answer->count > 1)
        printf("  %-24s%15.1f tokens a second\n", "generation",
               (double)(answer->count - 1) / (answer->last_at - answer->first_at));
}

bool generate(const Model *model, XTensor *prompt, const Options *options, Progress *progress) {
    int64_t prompt_count = xm_element_count(prompt);
    int64_t most = options->context - prompt_count + 1; /* the last token is never fed */
    Reader reader = {model};
    Answer answer = {calloc((size_t)most, sizeof(int64_t))};
    bool done = answer.tokens ? make_caches(&reader, options->context) && ok(xm_sync(XM_CPU)) &&
                                    write_answer(&reader, prompt, options, most, &answer)
                              : complain("there is no memory for %" PRId64 " tokens", most);
    if (answer.count)
        putchar('\n');
    if (done && (done = progress_sum_up(progress)))
        sum_up(&answer, prompt_count, options);
    if (done && options->output)
        done = ok(xm_save_npy(options->output,
                              xm_from_host(xm_pool(XM_CPU), XM_I64, XM_SHAPE(answer.count), answer.tokens)));
    free(answer.tokens);
    free(reader.caches);
    return done;
}
