#include "pass.h"

#include <math.h>
#include <stdlib.h>

#include "common/fail.h"
#include "common/random.h"

/* ---- recording ---- */

typedef struct {
    size_t bytes;
    bool lasts; /* from one pass to the next */
    bool changes;
    uint32_t first, last; /* of its visits */
} Data;

typedef struct {
    Pass pass;
    uint64_t random;
} Recorder;

static Recorder recorder_begin(size_t most_visits) {
    return (Recorder){{new_array(most_visits, sizeof(Visit))}, .random = 1};
}

/* Log-uniform from 256 KiB to 16 MiB. */
static size_t random_size(Recorder *recorder) {
    return (size_t)exp2(10 + 6 * random_fraction(&recorder->random)) * 256;
}

static Data temporary(size_t bytes) {
    return (Data){bytes, .changes = true, .first = NO_VISIT};
}

static Data lasting(size_t bytes, bool changes) {
    return (Data){bytes, true, changes, .first = NO_VISIT};
}

static void add_visit(Pass *pass, Data *data) {
    uint32_t index = (uint32_t)pass->count;
    uint32_t moment = (uint32_t)pass->moments;
    bool is_first = data->first == NO_VISIT;
    if (is_first)
        data->first = index;
    else if (pass->visits[data->last].moment == moment)
        return;
    else
        pass->visits[data->last].next = index;
    data->last = index;
    pass->visits[pass->count++] = (Visit){.bytes = data->bytes,
                                          .moment = moment,
                                          .since = moment,
                                          .until = moment + 1,
                                          .next = data->lasts ? data->first : NO_VISIT,
                                          .first = is_first && !data->lasts,
                                          .changes = data->changes};
}

static void add_operation(Recorder *recorder, Data *const *operands) {
    for (; *operands; operands++)
        add_visit(&recorder->pass, *operands);
    recorder->pass.moments++;
}

#define OPERATION(recorder, ...) add_operation(recorder, (Data *[]){__VA_ARGS__, NULL})

/* ---- the passes ---- */

Pass pass_of_inference(size_t layers) {
    Recorder recorder = recorder_begin(3 * layers);
    Data input = temporary(random_size(&recorder));
    for (size_t i = 0; i < layers; i++) {
        Data weights = lasting(random_size(&recorder), false);
        Data output = temporary(random_size(&recorder));
        OPERATION(&recorder, &input, &weights, &output);
        input = output;
    }
    return recorder.pass;
}

typedef struct {
    Data input, input_gradient;
    Data weights, gradient, mean, variance;
} Layer;

Pass pass_of_training(size_t layers) {
    Recorder recorder = recorder_begin(12 * layers);
    Layer *all = new_array(layers + 1, sizeof *all);
    Layer *loss = all + layers;
    for (Layer *layer = all; layer <= loss; layer++) {
        layer->input = layer->input_gradient = temporary(random_size(&recorder));
        layer->weights = layer->mean = layer->variance = lasting(random_size(&recorder), true);
        layer->gradient = temporary(layer->weights.bytes);
    }
    for (Layer *layer = all; layer < loss; layer++)
        OPERATION(&recorder, &layer->input, &layer->weights, &layer[1].input);
    for (size_t i = layers; i-- > 0;)
        OPERATION(&recorder, &all[i + 1].input_gradient, &all[i].input, &all[i].weights, &all[i].gradient,
                  &all[i].input_gradient);
    for (Layer *layer = all; layer < loss; layer++)
        OPERATION(&recorder, &layer->weights, &layer->gradient, &layer->mean, &layer->variance);
    free(all);
    return recorder.pass;
}

static Data *popular(Recorder *recorder, Data *all, size_t count) {
    return &all[(size_t)(pow(random_fraction(&recorder->random), 3) * (double)count)];
}

Pass pass_at_random(size_t tensors) {
    size_t operations = 4 * tensors;
    Recorder recorder = recorder_begin(3 * operations);
    Data *all = new_array(tensors, sizeof *all);
    for (size_t i = 0; i < tensors; i++)
        all[i] = lasting(random_size(&recorder), i % 2 == 0);
    for (size_t i = 0; i < operations; i++) {
        Data *a = popular(&recorder, all, tensors);
        Data *b = popular(&recorder, all, tensors);
        Data *result = popular(&recorder, all, tensors);
        OPERATION(&recorder, a, b, result->changes ? result : result - 1);
    }
    free(all);
    return recorder.pass;
}

void pass_free(Pass *pass) {
    free(pass->visits);
}

/* ---- the bytes in the pool ---- */

size_t pass_next_moment(const Pass *pass, size_t visit) {
    uint32_t next = pass->visits[visit].next;
    if (next == NO_VISIT)
        return pass->visits[visit].until;
    return pass->visits[next].moment + (next > visit ? 0 : pass->moments);
}

int64_t *pass_load(const Pass *pass, const Schedule *schedule) {
    size_t moments = pass->moments;
    int64_t *load = new_array(2 * moments + 1, sizeof *load); /* at first, its changes over two passes */
    size_t *waits = new_array(pass->count, sizeof *waits);
    for (size_t i = 0; schedule && i < schedule->fetch_count; i++)
        waits[schedule->fetches[i].visit] = schedule->fetches[i].wait;

    for (size_t i = 0; i < pass->count; i++) {
        const Visit *visit = &pass->visits[i];
        int64_t bytes = (int64_t)visit->bytes;
        size_t end = pass_next_moment(pass, i);
        load[visit->since] += bytes;
        load[end] -= bytes;
        if (!schedule || !schedule->leaves[i])
            continue;
        size_t wait = visit->next == NO_VISIT ? 1 : waits[visit->next];
        if (wait == 0 || wait > end - visit->moment)
            fail("the data that leaves after visit %zu is not fetched while it is away", i);
        load[visit->moment + 1] -= bytes;
        load[end - wait + 1] += bytes;
    }
    for (size_t moment = 1; moment < 2 * moments; moment++)
        load[moment] += load[moment - 1];
    for (size_t moment = 0; moment < moments; moment++)
        load[moment] += load[moment + moments];
    free(waits);
    return load;
}

size_t pass_peak(const Pass *pass, const Schedule *schedule) {
    int64_t *load = pass_load(pass, schedule);
    int64_t peak = 0;
    for (size_t moment = 0; moment < pass->moments; moment++)
        peak = load[moment] > peak ? load[moment] : peak;
    free(load);
    return (size_t)peak;
}
