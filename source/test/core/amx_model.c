#include "test/core/amx_model.h"

#if HAS_X86_KERNELS
#include <immintrin.h>

#include "base/minifloat.h"
#include "test/harness.h"

enum { TILES = 8, TILE_SIDE = 16, TILE_ROW_BYTES = 64 };

static _Thread_local float tiles[TILES][TILE_SIDE][TILE_SIDE];

/* By the offsets of Intel's manual. */
static void configure(const void *settings) {
    uint8_t expected[64] = {1};
    for (int tile = 0; tile < TILES; tile++) {
        expected[16 + 2 * tile] = TILE_ROW_BYTES;
        expected[48 + tile] = TILE_SIDE;
    }
    CHECK_BYTES(settings, expected, sizeof expected);
}

static void load(int tile, const void *from, int64_t lead) {
    for (int row = 0; row < TILE_SIDE; row++)
        memcpy(tiles[tile][row], (const char *)from + row * lead, TILE_ROW_BYTES);
}

static void store(int tile, void *to, int64_t lead) {
    for (int row = 0; row < TILE_SIDE; row++)
        memcpy((char *)to + row * lead, tiles[tile][row], TILE_ROW_BYTES);
}

static void add_product(int sums, int left, int right) {
    for (int row = 0; row < TILE_SIDE; row++) {
        for (int word = 0; word < TILE_SIDE; word++) {
            uint32_t a = float_bits(tiles[left][row][word]);
            for (int column = 0; column < TILE_SIDE; column++) {
                uint32_t b = float_bits(tiles[right][word][column]);
                tiles[sums][row][column] +=
                    bf16_to_float((uint16_t)a) * bf16_to_float((uint16_t)b) +
                    bf16_to_float((uint16_t)(a >> 16)) * bf16_to_float((uint16_t)(b >> 16));
            }
        }
    }
}

#undef _tile_loadd
#undef _tile_stream_loadd
#undef _tile_stored
#undef _tile_zero
#undef _tile_dpbf16ps
#define _tile_loadconfig configure
#define _tile_loadd load
#define _tile_stream_loadd load
#define _tile_stored store
#define _tile_zero(tile) memset(tiles[tile], 0, sizeof *tiles)
#define _tile_dpbf16ps add_product
#define _tile_release() memset(tiles, 0xff, sizeof tiles)
#define multiply_on_tiles multiply_on_model_tiles

#include "core/linalg/cpu/amx.c" // NOLINT(bugprone-suspicious-include)
#endif
