/* Trains a feed-forward n-gram language model on the bytes of some text files:
 *
 *     ngram [--steps N] [--cpu] FILE...
 *
 * The model sees the last CONTEXT bytes as a sparse one-hot row, and predicts the next byte through one
 * hidden layer. Each batch is built on the host and flushed as one block to the GPU if there is one, or else
 * to a second host pool. The code is the same for both. */
#include <errno.h>
#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include <xmem.h>

enum {
    BYTES = 256,
    CONTEXT = 8,
    INPUTS = CONTEXT * BYTES,
    HIDDEN = 192,
    BATCH = 512,
    MOST_STEPS = 1200, /* by default; a short text gets fewer, so that it is not learnt by heart */
    MOST_PASSES = 4,
    LEAST_STEPS = 40,
    REPORTS = 10,
    LEAST_TEXT = 200,
    MOST_SCORED = 1 << 16,
    SAMPLE_LENGTH = 480
};

static const double PEAK_RATE = 0.01;

static bool complain(const char *subject, const char *problem) {
    fprintf(stderr, "ngram: %s: %s\n", subject, problem);
    return false;
}

static double seconds_now(void) {
    struct timespec now;
    timespec_get(&now, TIME_UTC);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

/* In [0, 1), from a linear congruential generator. */
static double next_random(uint64_t *state) {
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return (double)(*state >> 11) * 0x1p-53;
}

/* ---- the text ---- */

/* Every tenth stretch is held out, so that both parts draw on all of the files. */
typedef struct {
    unsigned char *bytes;
    size_t length, room;
    size_t stretch;
} Text;

static bool is_held_out(const Text *text, size_t position) {
    return position / text->stretch % 10 == 9;
}

static bool append_byte(Text *text, int byte) {
    if (text->length == text->room) {
        unsigned char *grown = realloc(text->bytes, 2 * text->room + BUFSIZ);
        if (!grown)
            return false;
        text->bytes = grown;
        text->room = 2 * text->room + BUFSIZ;
    }
    text->bytes[text->length++] = (unsigned char)byte;
    return true;
}

/* Leaves out a byte order mark, and the CR of each CRLF. */
static bool append_file(Text *text, const char *path) {
    FILE *file = fopen(path, "rb");
    if (!file)
        return complain(path, strerror(errno));
    size_t start = text->length;
    bool fits = true;
    for (int byte, previous = EOF; fits && (byte = getc(file)) != EOF; previous = byte) {
        if (previous == '\r' && byte == '\n')
            text->length--;
        fits = append_byte(text, byte);
        if (text->length == start + 3 && memcmp(text->bytes + start, "\xef\xbb\xbf", 3) == 0)
            text->length = start;
    }
    bool whole = (fits && !ferror(file)) || complain(path, strerror(errno));
    fclose(file);
    return whole;
}

static bool load_text(Text *text, char **paths, int count) {
    for (int i = 0; i < count; i++)
        if (!append_file(text, paths[i]))
            return false;
    if (text->length < LEAST_TEXT) {
        fprintf(stderr, "ngram: the files hold %zu bytes of text; it takes at least %d\n", text->length,
                LEAST_TEXT);
        return false;
    }
    text->stretch = text->length < 100000 ? text->length / 100 : 1000;
    return true;
}

/* The byte `back` places before a position. Line ends stand before the start. */
static int byte_before(const unsigned char *bytes, size_t position, size_t back) {
    return position >= back ? bytes[position - back] : '\n';
}

/* Places in a text whose bytes are to be predicted. */
typedef struct {
    const unsigned char *bytes;
    const size_t *positions;
    size_t count;
} Examples;

static Examples draw_training(const Text *text, size_t positions[BATCH], uint64_t *random) {
    for (size_t count = 0; count < BATCH;) {
        positions[count] = (size_t)(next_random(random) * (double)text->length) % text->length;
        count += !is_held_out(text, positions[count]);
    }
    return (Examples){text->bytes, positions, BATCH};
}

/* All of the held-out part, or of a long one an even selection. */
static Examples select_held_out(const Text *text, size_t positions[MOST_SCORED]) {
    size_t step = text->length / 10 / MOST_SCORED + 1;
    size_t count = 0;
    for (size_t position = 0; position < text->length && count < MOST_SCORED; position += step)
        if (is_held_out(text, position))
            positions[count++] = position;
    return (Examples){text->bytes, positions, count};
}

/* At most BATCH examples, each as a row with a 1 for each byte of its context. */
static XTensor *contexts_of(Examples examples, XMem *pool) {
    int64_t keys[BATCH * CONTEXT];
    float ones[BATCH * CONTEXT];
    for (size_t i = 0; i < examples.count * CONTEXT; i++) {
        int byte = byte_before(examples.bytes, examples.positions[i / CONTEXT], i % CONTEXT + 1);
        keys[i] = (int64_t)i * BYTES + byte;
        ones[i] = 1;
    }
    return xm_sparse(pool, XM_F32, XM_SHAPE((int64_t)examples.count, INPUTS), examples.count * CONTEXT, keys,
                     ones);
}

static XTensor *labels_of(Examples examples, XMem *pool) {
    unsigned char labels[BATCH];
    for (size_t i = 0; i < examples.count; i++)
        labels[i] = examples.bytes[examples.positions[i]];
    return xm_from_host(pool, XM_U8, XM_SHAPE((int64_t)examples.count), labels);
}

/* ---- the model ---- */

enum { EMBEDDING, HIDDEN_BIAS, OUTPUT, OUTPUT_BIAS, PARAMETERS };

typedef struct {
    XMem *host, *compute;
    XTensor *weights[PARAMETERS];
    XTensor *means[PARAMETERS], *squares[PARAMETERS]; /* AdamW's running averages */
} Model;

/* A failed call returns NULL, and a call given NULL fails for the same cause, so chains are checked at the
 * end. */
static XStatus model_start(Model *model) {
    const XShape shapes[PARAMETERS] = {XM_SHAPE(INPUTS, HIDDEN), XM_SHAPE(HIDDEN), XM_SHAPE(HIDDEN, BYTES),
                                       XM_SHAPE(BYTES)};
    for (int i = 0; i < PARAMETERS; i++) {
        model->weights[i] = xm_empty(model->host, XM_F32, shapes[i]);
        model->means[i] = xm_zeros(model->compute, XM_F32, shapes[i]);
        model->squares[i] = xm_zeros(model->compute, XM_F32, shapes[i]);
        XStatus status = xm_fill_normal(model->weights[i], 0, 0.05, (uint64_t)i);
        if (status != XM_OK)
            return status;
    }
    return xm_flush(model->weights, PARAMETERS, model->compute);
}

static XTensor *logits_of(const Model *model, const XTensor *contexts) {
    XTensor *const *weights = model->weights;
    XTensor *hidden = xm_relu(xm_add(xm_matmul(contexts, weights[EMBEDDING]), weights[HIDDEN_BIAS]));
    return xm_add(xm_matmul(hidden, weights[OUTPUT]), weights[OUTPUT_BIAS]);
}

/* The mean loss on some examples, in nats. */
static XTensor *loss_of(const Model *model, Examples examples) {
    XTensor *batch[] = {contexts_of(examples, model->host), labels_of(examples, model->host)};
    if (xm_flush(batch, 2, model->compute) != XM_OK) /* one sparse, one dense: one block */
        return NULL;
    return xm_mean(xm_cross_entropy(logits_of(model, batch[0]), batch[1]), XM_ALL_AXES);
}

/* The rate rises over the first twentieth of the steps, and falls to nothing by the last. */
static XAdamW settings_at(long step, long steps) {
    double done = ((double)step - 0.5) / (double)steps;
    double rate = PEAK_RATE * fmin(20 * done, 1 - done);
    return (XAdamW){.rate = rate, .beta1 = 0.9, .beta2 = 0.99, .epsilon = 1e-8, .weight_decay = 0.1};
}

/* Also reads the loss into `nats`, which waits for the device, unless that is NULL. */
static XStatus train_step(Model *model, Examples examples, long step, long steps, float *nats) {
    XTensor *gradients[PARAMETERS] = {NULL};
    XTape *tape = xm_tape_begin(model->weights, PARAMETERS);
    XTensor *loss = loss_of(model, examples);
    XStatus status = xm_backward(tape, loss, gradients);
    if (status == XM_OK)
        status = xm_adamw(model->weights, gradients, model->means, model->squares, PARAMETERS, step,
                          settings_at(step, steps));
    return status == XM_OK && nats ? xm_read(loss, nats, sizeof *nats) : status;
}

static XStatus train(Model *model, const Text *text, long steps) {
    uint64_t random = 1;
    size_t positions[BATCH];
    double started = seconds_now();
    for (long step = 1; step <= steps; step++) {
        bool reports = step * REPORTS / steps != (step - 1) * REPORTS / steps;
        float nats = 0;
        Examples examples = draw_training(text, positions, &random);
        XScope scope = xm_scope_begin();
        XStatus status = train_step(model, examples, step, steps, reports ? &nats : NULL);
        xm_scope_end(scope);
        if (status != XM_OK)
            return status;

        if (reports) {
            printf("  step %5ld  %6.3f bits a byte  %5.1f s\n", step, nats / log(2), seconds_now() - started);
            fflush(stdout);
        }
    }
    return XM_OK;
}

/* ---- held-out loss, in bits a byte ---- */

static XStatus score_model(const Model *model, Examples all, double *loss) {
    double total = 0;
    for (size_t first = 0; first < all.count; first += BATCH) {
        Examples examples = {all.bytes, all.positions + first,
                             all.count - first < BATCH ? all.count - first : BATCH};
        float nats = 0;
        XScope scope = xm_scope_begin();
        XStatus status = xm_read(loss_of(model, examples), &nats, sizeof nats);
        xm_scope_end(scope);
        if (status != XM_OK)
            return status;
        total += nats / log(2) * (double)examples.count;
    }
    *loss = total / (double)all.count;
    return XM_OK;
}

/* Counts of pairs in the training part, smoothed as Witten and Bell do: the more different bytes have
 * followed a byte, the more weight goes to the counts of single bytes. */
static double score_bigrams(const Text *text, Examples examples) {
    static size_t pairs[BYTES][BYTES];
    double leads[BYTES] = {0};
    double followers[BYTES] = {0};
    double singles[BYTES] = {0};
    double total = 0;
    for (size_t position = 0; position < text->length; position++) {
        if (is_held_out(text, position))
            continue;
        int before = byte_before(text->bytes, position, 1);
        int byte = text->bytes[position];
        followers[before] += pairs[before][byte]++ == 0;
        leads[before]++;
        singles[byte]++;
        total++;
    }
    double loss = 0;
    for (size_t i = 0; i < examples.count; i++) {
        int before = byte_before(text->bytes, examples.positions[i], 1);
        int byte = text->bytes[examples.positions[i]];
        double alone = (singles[byte] + 1.0 / BYTES) / (total + 1);
        double weight = fmax(followers[before], 1);
        loss -= log2(((double)pairs[before][byte] + weight * alone) / (leads[before] + weight));
    }
    return loss / (double)examples.count;
}

/* ---- a sample of text ---- */

/* The greatest logit after Gumbel noise is a draw from the softmax. */
static unsigned char draw_byte(const float logits[BYTES], uint64_t *random) {
    const double temperature = 0.7;
    int best = 0;
    double best_score = -INFINITY;
    for (int byte = 0; byte < BYTES; byte++) {
        double score = logits[byte] / temperature - log(-log(next_random(random)));
        if (score > best_score) {
            best = byte;
            best_score = score;
        }
    }
    return (unsigned char)best;
}

/* The weights are on the host by now. */
static XStatus generate(const Model *model, unsigned char sample[SAMPLE_LENGTH]) {
    uint64_t random = 2;
    for (size_t position = 0; position < SAMPLE_LENGTH; position++) {
        float logits[BYTES];
        XScope scope = xm_scope_begin();
        XTensor *context = contexts_of((Examples){sample, &position, 1}, model->host);
        XStatus status = xm_read(logits_of(model, context), logits, sizeof logits);
        xm_scope_end(scope);
        if (status != XM_OK)
            return status;
        sample[position] = draw_byte(logits, &random);
    }
    return XM_OK;
}

/* The length of the UTF-8 character here; 0 if it is malformed, a control, or turns the direction of writing.
 */
static size_t printable_length(const unsigned char *bytes, size_t available) {
    static const unsigned long least[] = {0, ' ', 0xa0, 0x800, 0x10000};
    size_t length = bytes[0] < 0x80 ? 1 : bytes[0] < 0xc0 ? 0 : bytes[0] < 0xe0 ? 2 : bytes[0] < 0xf0 ? 3 : 4;
    if (length == 0 || length > available)
        return 0;
    unsigned long code = length == 1 ? bytes[0] : bytes[0] & 0xffU >> length;
    for (size_t i = 1; i < length; i++) {
        if (bytes[i] >> 6 != 2)
            return 0;
        code = code << 6 | (bytes[i] & 0x3fU);
    }
    bool steers = code == 0x7f || (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
    bool exists = code >= least[length] && code <= 0x10ffff && (code < 0xd800 || code > 0xdfff);
    return exists && !steers ? length : 0;
}

static void print_sample(const unsigned char sample[SAMPLE_LENGTH]) {
    printf("\nSample:\n  | ");
    for (size_t i = 0; i < SAMPLE_LENGTH;) {
        size_t length = printable_length(sample + i, SAMPLE_LENGTH - i);
        if (length > 0)
            fwrite(sample + i, 1, length, stdout);
        else
            fputs(sample[i] == '\n' ? "\n  | " : sample[i] == '\t' ? "    " : "?", stdout);
        i += length > 0 ? length : 1;
    }
    printf("\n");
}

/* ---- the program ---- */

static void print_pool(const char *name, const XMem *pool) {
    const double mib = 1 << 20;
    printf("  %-8s peak live %5.1f MiB, peak reserved %5.1f MiB, %zu calls to the system\n", name,
           (double)xm_pool_stat(pool, XM_PEAK_LIVE_BYTES) / mib,
           (double)xm_pool_stat(pool, XM_PEAK_RESERVED_BYTES) / mib, xm_pool_stat(pool, XM_SYSTEM_CALLS));
}

static void print_traffic(const char *name, XDirection direction) {
    if (xm_transfer_count(direction) > 0)
        printf("  %s: %.1f MiB in %llu transfers\n", name, (double)xm_bytes_moved(direction) / (1 << 20),
               (unsigned long long)xm_transfer_count(direction));
}

static XStatus train_and_show(Model *model, const Text *text, long steps) {
    static size_t positions[MOST_SCORED];
    Examples held_out = select_held_out(text, positions);
    unsigned char sample[SAMPLE_LENGTH];
    double loss = 0;

    XStatus status = model_start(model);
    if (status == XM_OK)
        status = train(model, text, steps);
    if (status == XM_OK)
        status = score_model(model, held_out, &loss);
    if (status == XM_OK)
        status = xm_flush(model->weights, PARAMETERS, model->host);
    if (status == XM_OK)
        status = generate(model, sample);
    if (status != XM_OK)
        return status;

    double bigram_loss = score_bigrams(text, held_out);
    printf("\nHeld-out loss on %zu bytes, in bits a byte:\n  model   %.3f\n  bigram  %.3f\n", held_out.count,
           loss, bigram_loss);
    printf(loss < bigram_loss ? "The model beats the bigram counts.\n"
                              : "The bigram counts win: the model needs more text, or more steps.\n");
    print_sample(sample);
    printf("\nPools:\n");
    print_pool("host", model->host);
    print_pool("compute", model->compute);
    print_traffic("host to GPU", XM_HOST_TO_GPU);
    print_traffic("GPU to host", XM_GPU_TO_HOST);
    print_traffic("host to host", XM_HOST_TO_HOST);
    return XM_OK;
}

static bool run(const Text *text, long steps, int device) {
    Model model = {.compute = xm_pool_new(device, NULL)};
    if (device != XM_CPU)
        model.host = xm_pool_new(XM_CPU, XM_POOL_OPTIONS(.kind = XM_PINNED));
    if (!model.host) /* pinned memory is faster to flush from, but not needed */
        model.host = xm_pool_new(XM_CPU, NULL);
    printf("Training on %zu bytes, on %s: %ld steps of %d contexts of %d bytes\n", text->length,
           device == XM_CPU ? "the CPU" : "GPU 0", steps, BATCH, CONTEXT);

    XScope scope = xm_scope_begin();
    XStatus status = model.compute ? train_and_show(&model, text, steps) : xm_last_status();
    xm_scope_end(scope);
    if (status != XM_OK || xm_pool_free(model.compute) != XM_OK || xm_pool_free(model.host) != XM_OK)
        return complain(xm_status_name(xm_last_status()), xm_last_error());
    return true;
}

typedef struct {
    long steps; /* 0 to suit the text */
    bool on_cpu;
    int file_count;
} Options;

/* Moves the names of the files to the front of `arguments`. */
static bool parse_options(char **arguments, Options *options) {
    const long most_steps = 100000000;
    for (char **next = arguments; *next; next++) {
        if (strcmp(*next, "--cpu") == 0) {
            options->on_cpu = true;
        } else if (strcmp(*next, "--steps") == 0) {
            char *rest = NULL;
            options->steps = *++next ? strtol(*next, &rest, 10) : 0;
            if (options->steps < 1 || options->steps > most_steps || *rest != '\0')
                return complain("--steps", "it takes a whole number from 1 to 100000000");
        } else if (strncmp(*next, "--", 2) == 0) {
            return strcmp(*next, "--help") != 0 && complain(*next, "no such option");
        } else {
            arguments[options->file_count++] = *next;
        }
    }
    return options->file_count > 0;
}

int main(int argc, char **argv) {
    Options options = {0};
    if (argc < 2 || !parse_options(argv + 1, &options)) {
        fprintf(stderr, "usage: ngram [--steps N] [--cpu] FILE...\n");
        return 2;
    }
    Text text = {0};
    bool succeeded = load_text(&text, argv + 1, options.file_count);
    if (succeeded) {
        if (options.steps == 0)
            options.steps =
                (long)fmin(fmax((double)text.length * MOST_PASSES / BATCH, LEAST_STEPS), MOST_STEPS);
        succeeded = run(&text, options.steps, options.on_cpu || xm_gpu_count() == 0 ? XM_CPU : 0);
    }
    free(text.bytes);
    return succeeded ? EXIT_SUCCESS : EXIT_FAILURE;
}
