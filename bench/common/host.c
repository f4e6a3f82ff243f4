#include "host.h"

#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "fail.h"
#include "timing.h"

size_t host_cores(void) {
    cpu_set_t cores;
    if (sched_getaffinity(0, sizeof cores, &cores) != 0)
        fail("sched_getaffinity: %s", strerror(errno));
    return (size_t)CPU_COUNT(&cores);
}

const char *host_description(void) {
    static char description[160];
    char model[128] = "unnamed CPU";
    FILE *file = fopen("/proc/cpuinfo", "r");
    if (file) {
        for (char line[256]; fgets(line, sizeof line, file);)
            if (sscanf(line, "model name : %127[^\n]", model) == 1)
                break;
        fclose(file);
    }
    snprintf(description, sizeof description, "%s, %zu cores", model, host_cores());
    return description;
}

typedef struct {
    size_t count, grain;
    LoopBody *body;
    void *context;
    size_t threads;
    atomic_size_t ready; /* threads at the start line; the caller is the last to arrive */
    atomic_size_t taken; /* items handed out */
    atomic_size_t done;  /* items finished */
} Loop;

static void await(atomic_size_t *counter, size_t value) {
    while (atomic_load(counter) < value)
        sched_yield();
}

static void *take_parts(void *argument) {
    Loop *loop = argument;
    atomic_fetch_add(&loop->ready, 1);
    await(&loop->ready, loop->threads);
    for (size_t begin; (begin = atomic_fetch_add(&loop->taken, loop->grain)) < loop->count;) {
        size_t end = loop->count - begin < loop->grain ? loop->count : begin + loop->grain;
        loop->body(loop->context, begin, end);
        atomic_fetch_add(&loop->done, end - begin);
    }
    await(&loop->done, loop->count);
    return NULL;
}

double host_parallel_for(size_t count, size_t grain, LoopBody *body, void *context) {
    size_t parts = (count + grain - 1) / grain;
    size_t cores = host_cores();
    Loop loop = {count, grain, body, context, .threads = parts < cores ? parts : cores};

    pthread_t *helpers = new_array(cores, sizeof *helpers);
    for (size_t i = 1; i < loop.threads; i++) {
        int error = pthread_create(&helpers[i], NULL, take_parts, &loop);
        if (error)
            fail("pthread_create: %s", strerror(error));
    }
    await(&loop.ready, loop.threads - 1);

    double start = now();
    take_parts(&loop);
    double seconds = now() - start;

    for (size_t i = 1; i < loop.threads; i++)
        pthread_join(helpers[i], NULL);
    free(helpers);
    return seconds;
}
