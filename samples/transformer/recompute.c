/* Nothing is timed. The estimate takes a forward and a backward pass, each as the longer of its computation
 * and its copies; an optimizer's step that follows them is the same for every choice. */
#include "recompute.h"

#include <inttypes.h>
#include <math.h>

#include "complain.h"
#include "network.h"

/* ---- the device ---- */

typedef struct {
    double products; /* operations a second */
    double memory;   /* bytes a second, for all other kernels */
    double bus;      /* bytes a second, each way */
    double overlap;  /* the share of a copy that can hide behind the computation */
    double disk;     /* bytes a second, each way, or 0 without one, */
    double host;     /* and the bytes that the tier above it holds */
} Speeds;

/* Only their ratios matter. A GPU is taken for an H100, and a disk for a modest SSD. The host copies with the
 * cores that compute, but a disk does its own. */
static Speeds speeds_of(const Model *model, const Options *options) {
    const Tiers *tiers = model->tiers;
    double disk = tiers->disk ? 1.5e9 : 0;
    double host = (double)tiers->host_limit;
    if (xm_pool_dev_id(model->pool) == XM_CPU)
        return (Speeds){50e9 * xm_thread_count(), 20e9, 8e9, tiers->disk ? 0.8 : 0, disk, host};
    double f32 = options->tf32 ? 330e12 : 50e12;
    return (Speeds){model->dtype == XM_F32 ? f32 : 650e12, 2.5e12, 50e9, 0.9, disk, host};
}

/* The rate of spilling, when so many bytes lie outside the pool. The disk takes what the host cannot. */
static double spilling_rate(Speeds speeds, double outside) {
    bool reaches_disk = speeds.disk > 0 && outside > speeds.host;
    return reaches_disk ? fmin(speeds.bus, speeds.disk * outside / (outside - speeds.host)) : speeds.bus;
}

/* ---- the pass ---- */

typedef struct {
    double blocks;
    double input, cheap, kept;                 /* bytes of a block on the tape; the last has the others */
    double cheap_time, block_time, other_time; /* forward, in seconds; the last is for the loss */
    double weights;                            /* bytes, as many as the gradients take */
    double free;                               /* bytes for activations before anything must go */
    double streamed;                           /* bytes of weights that each pass must fetch */
    double state;  /* bytes of averages that the backward pass must fetch for its steps */
    double excess; /* bytes of weights and averages that the pool cannot keep */
    bool steps_early;
} Pass;

static Pass measure_pass(const Model *model, const Options *options, Speeds speeds, double limit) {
    enum { LOSS_LOGITS = 23000000, GPU_WORKSPACE = 32 << 20 };
    const Config *config = &model->config;
    double tokens = (double)options->batch * (double)options->context;
    double item = (double)xm_dtype_size(model->dtype);
    double width = (double)config->width;
    double inner = (double)config->inner;
    double words = (double)config->vocabulary;
    double queries = (double)(config->heads * config->head_width);
    double keys = (double)(config->key_heads * config->head_width);
    double widened = NETWORK.is_gated ? 2 * inner : inner;

    Pass pass = {.blocks = (double)config->layers, .weights = model_size(model) * sizeof(float)};
    pass.input = tokens * item * width;
    pass.cheap = tokens * item * (2 * width + inner);
    pass.kept = tokens * item * 2 * (width + queries + keys) + tokens * item * widened + pass.cheap;

    double terms = width * (2 * (queries + keys) + widened + inner) + queries * (double)options->context;
    pass.cheap_time = (pass.cheap + tokens * item * (2 * width + widened)) / speeds.memory;
    pass.block_time = 2 * tokens * terms / speeds.products + 2 * pass.kept / speeds.memory;
    pass.other_time = 2 * tokens * width * words / speeds.products;

    /* The backward pass begins with the loss's logits and the output layer's gradient, and each block's needs
     * about as much again as the block keeps. */
    double working = fmin(tokens * words, LOSS_LOGITS) * item + width * words * sizeof(float) + pass.kept +
                     (xm_pool_dev_id(model->pool) == XM_CPU ? 0 : GPU_WORKSPACE);
    double lasting = (options->accumulate > 1 ? 4 : 3) * pass.weights; /* with the averages, and any sum */
    pass.streamed = fmax(pass.weights + working - limit, 0);
    pass.excess = fmax(lasting + working - limit, 0);

    /* Where the gradients do not fit beside all that, they are best used at once, unless something must see
     * all of them first. Otherwise the last ones leave their room to the activations, even if the rest is
     * spilled. */
    pass.steps_early = lasting + pass.weights + working > limit && options->accumulate == 1 &&
                       options->clip == 0 && model->dtype != XM_F16;
    if (pass.steps_early) {
        pass.state = fmin(pass.excess, lasting - pass.weights);
        pass.free = fmax(limit - lasting - working, 0);
    } else {
        pass.free = fmax(fmax(limit - lasting, fmin(pass.weights, limit)) - working, 0);
    }
    return pass;
}

static double phase_time(double computing, double bytes, Speeds speeds) {
    double copying = bytes / speeds.bus;
    return fmax(computing, speeds.overlap * copying) + (1 - speeds.overlap) * copying;
}

static double estimate(const Pass *pass, Speeds speeds, Recomputation choice) {
    double whole = (double)choice.blocks;
    double others = pass->blocks - whole;
    double kept = whole * pass->input + others * (choice.cheap ? pass->kept - pass->cheap : pass->kept);
    double spilled = fmax(kept - pass->free, 0);
    double forward = pass->blocks * pass->block_time + pass->other_time;
    double again = whole * pass->block_time + (choice.cheap ? others * pass->cheap_time : 0);
    speeds.bus = spilling_rate(speeds, pass->excess + spilled);
    return phase_time(forward, fmax(spilled, pass->streamed), speeds) +
           phase_time(2 * forward + again, spilled + pass->streamed + pass->state, speeds);
}

/* ---- the choice ---- */

static Recomputation fastest(const Pass *pass, Speeds speeds) {
    Recomputation best = {0};
    for (Recomputation choice = {.cheap = true}; (double)choice.blocks <= pass->blocks; choice.blocks++)
        if (estimate(pass, speeds, choice) < estimate(pass, speeds, best))
            best = choice;
    return best;
}

bool recomputation_choose(Model *model, const Options *options) {
    XDeviceInfo device;
    if (!ok(xm_device_info(xm_pool_dev_id(model->pool), &device)))
        return false;
    double limit = (double)(device.free_bytes + xm_pool_stat(model->pool, XM_RESERVED_BYTES));
    Speeds speeds = speeds_of(model, options);
    if (options->limit > 0)
        limit = fmin(limit, options->limit * (1 << 20));
    else
        speeds.bus = 1; /* nothing is spilled, so the pass must fit */
    Pass pass = measure_pass(model, options, speeds, 0.99 * limit); /* the rest is for gaps between blocks */
    int64_t blocks = options->recompute < model->config.layers ? options->recompute : model->config.layers;
    Recomputation named = {blocks >= 0, blocks > 0 ? blocks : 0};
    model->recomputed = options->recompute == RECOMPUTE_FASTEST ? fastest(&pass, speeds) : named;
    model->steps_early = pass.steps_early;
    return true;
}

void recomputation_print(const Model *model) {
    Recomputation choice = model->recomputed;
    if (choice.blocks)
        printf("Recomputed: %" PRId64 " of %" PRId64 " blocks%s\n", choice.blocks, model->config.layers,
               choice.blocks < model->config.layers ? ", and the others' norms and activations" : "");
    else
        printf("Recomputed: %s\n", choice.cheap ? "norms and activations" : "nothing");
    if (model->steps_early)
        printf("Each weight took its step within the backward pass.\n");
}
