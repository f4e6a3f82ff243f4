/* A user's program to run under memory checkers. Its argument names its misuse of a host pool; with "none" it
 * flushes and compacts instead. It exits with 0 if nothing stops it. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xmem.h>

#define REQUIRE(condition) ((condition) ? (void)0 : give_up(#condition))

static _Noreturn void give_up(const char *condition) {
    fprintf(stderr, "%s does not hold: %s\n", condition, xm_last_error());
    exit(2);
}

static void overrun(XMem *pool, size_t bytes) {
    char *block = xm_alloc(pool, bytes);
    char *neighbour = xm_alloc(pool, bytes);
    REQUIRE(block && neighbour);
    memset(block, 1, bytes);
    memset(neighbour, 2, bytes);
    ((volatile char *)block)[bytes] = 3;
    REQUIRE(xm_free(pool, block) == XM_OK && xm_free(pool, neighbour) == XM_OK);
}

static void overrun_into_padding(XMem *pool) {
    overrun(pool, 100);
}

static void overrun_a_whole_step(XMem *pool) {
    overrun(pool, 256);
}

static void use_a_freed_block(XMem *pool) {
    volatile char *block = xm_alloc(pool, 100);
    REQUIRE(block && xm_free(pool, (char *)block) == XM_OK);
    block[0] = 1;
}

static void use_a_released_tensor(XMem *pool) {
    XTensor *tensor = xm_zeros(pool, XM_U8, XM_SHAPE(100));
    volatile char *values = xm_lock(tensor, XM_WRITE);
    REQUIRE(values && xm_unlock(tensor) == XM_OK);
    xm_release(tensor);
    values[0] = 1;
}

enum { TENSORS = 40, MOST_BYTES = 3000 };

static size_t bytes_of(size_t index) {
    return index % 4 == 0 ? 256 * (1 + index / 4) : 1 + index * index;
}

static void check_values(XTensor *const *tensors, size_t count, size_t spacing) {
    for (size_t i = 0; i < count; i++) {
        const unsigned char *values = xm_lock(tensors[i], XM_READ);
        REQUIRE(values);
        for (size_t at = 0; at < bytes_of(i * spacing); at++)
            REQUIRE(values[at] == i * spacing);
        REQUIRE(xm_unlock(tensors[i]) == XM_OK);
    }
}

static void use_correctly(XMem *pool) {
    XMem *tight = xm_pool_new(XM_CPU, XM_POOL_OPTIONS(.limit = 64 << 10));
    XScope scope = xm_scope_begin();
    XTensor *tensors[TENSORS];
    for (size_t i = 0; i < TENSORS; i++) {
        unsigned char values[MOST_BYTES];
        tensors[i] =
            xm_from_host(pool, XM_U8, XM_SHAPE((int64_t)bytes_of(i)), memset(values, (int)i, bytes_of(i)));
    }
    REQUIRE(xm_flush(tensors, TENSORS, tight) == XM_OK && xm_flush(tensors, TENSORS, pool) == XM_OK);
    check_values(tensors, TENSORS, 1);

    for (size_t i = 0; i < TENSORS / 2; i++) {
        xm_release(tensors[2 * i + 1]);
        tensors[i] = tensors[2 * i];
    }
    REQUIRE(xm_pool_compact(pool) == XM_OK && xm_pool_trim(pool) == XM_OK);
    check_values(tensors, TENSORS / 2, 2);

    XTensor *gap = xm_zeros(tight, XM_U8, XM_SHAPE(20000));
    REQUIRE(xm_prefetch(tensors, TENSORS / 2, tight) == XM_OK);
    xm_release(gap);
    REQUIRE(xm_zeros(tight, XM_U8, XM_SHAPE(32000)));
    check_values(tensors, TENSORS / 2, 2);
    xm_scope_end(scope);
    REQUIRE(xm_pool_free(tight) == XM_OK);
}

static const struct {
    const char *name;
    void (*run)(XMem *pool);
} misuses[] = {
    {"none", use_correctly},
    {"overrun-100", overrun_into_padding},
    {"overrun-256", overrun_a_whole_step},
    {"use-after-free", use_a_freed_block},
    {"use-after-release", use_a_released_tensor},
};

int main(int argc, char **argv) {
    for (size_t i = 0; argc == 2 && i < sizeof misuses / sizeof *misuses; i++) {
        if (strcmp(argv[1], misuses[i].name) == 0) {
            XMem *pool = xm_pool_new(XM_CPU, NULL);
            misuses[i].run(pool);
            REQUIRE(xm_pool_free(pool) == XM_OK);
            return 0;
        }
    }
    fprintf(stderr, "usage: %s MISUSE\n", argv[0]);
    return 2;
}
