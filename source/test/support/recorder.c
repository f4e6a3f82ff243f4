#include "test/support/recorder.h"

static Grant *grant_of(Recorder *recorder, const void *block) {
    for (size_t i = 0; i < recorder->grant_count; i++)
        if (recorder->grants[i].block == block)
            return &recorder->grants[i];
    test_fail(__FILE__, __LINE__, "the allocator is told of %p, which is no block of its own", block);
}

static XStatus start(void *payload, int dev_id) {
    Recorder *recorder = payload;
    recorder->dev_id = dev_id;
    recorder->starts++;
    return recorder->start_status;
}

static void shut_down(void *payload) {
    Recorder *recorder = payload;
    CHECK_EQUAL(recorder->grant_count, 0);
    recorder->shutdowns++;
}

static void *allocate(void *payload, const XRequest *request) {
    Recorder *recorder = payload;
    CHECK(recorder->starts > recorder->shutdowns);
    CHECK(request->bytes > 0);
    CHECK(recorder->grant_count < RECORDER_MOST_BLOCKS);
    recorder->last_request = *request;
    recorder->requests++;
    if (recorder->requests_left == 0) {
        recorder->refusals++;
        return NULL;
    }
    size_t bytes = request->bytes + recorder->skew;
    char *memory = request->stream ? xm_alloc_on(recorder->beneath, bytes, request->stream)
                                   : xm_alloc(recorder->beneath, bytes);
    if (!memory)
        return NULL;
    recorder->requests_left--;
    recorder->grants[recorder->grant_count++] = (Grant){memory + recorder->skew, request->bytes};
    return memory + recorder->skew;
}

static void take_back(void *payload, void *block, size_t bytes, XStream *stream) {
    Recorder *recorder = payload;
    Grant *grant = grant_of(recorder, block);
    CHECK_EQUAL(bytes, grant->bytes);
    CHECK_EQUAL(grant->locks, 0);
    *grant = recorder->grants[--recorder->grant_count];
    recorder->last_free_stream = stream;
    recorder->frees++;

    char *memory = (char *)block - recorder->skew;
    CHECK_OK(stream ? xm_free_on(recorder->beneath, memory, stream) : xm_free(recorder->beneath, memory));
}

static void trim(void *payload) {
    Recorder *recorder = payload;
    recorder->trims++;
    recorder->requests_left += recorder->trim_helps;
}

static void report(void *payload, FILE *file) {
    const Recorder *recorder = payload;
    fprintf(file, "the recorder has given %zu blocks\n", recorder->grant_count);
}

static void lock(void *payload, void *block) {
    grant_of(payload, block)->locks++;
}

static void unlock(void *payload, void *block) {
    CHECK(grant_of(payload, block)->locks-- > 0);
}

static size_t block_size(void *payload, const void *block) {
    return round_up(grant_of(payload, block)->bytes, RECORDER_BLOCK_UNIT);
}

static double pressure(void *payload) {
    const Recorder *recorder = payload;
    return recorder->pressure;
}

Recorder *recorder_new(XMem *beneath) {
    Recorder *recorder = test_buffer(sizeof *recorder);
    recorder->allocator =
        *XM_ALLOCATOR(.payload = recorder, .start = start, .shutdown = shut_down, .allocate = allocate,
                      .free = take_back, .trim = trim, .report = report, .lock = lock, .unlock = unlock,
                      .block_size = block_size, .pressure = pressure);
    recorder->beneath = beneath;
    recorder->requests_left = SIZE_MAX / 2;
    return recorder;
}
