#include "io/packing.h"

enum { VALUES_A_READ = 16384 };

static unsigned low_bits(unsigned value, unsigned bits) {
    return value & ((1U << bits) - 1);
}

size_t pack_values(Packer *packer, uint8_t *values, size_t count) {
    size_t filled = 0;
    for (size_t i = 0; i < count; i++) {
        packer->waiting |= low_bits(values[i], packer->bits) << packer->waiting_bits;
        packer->waiting_bits += packer->bits;
        if (packer->waiting_bits >= 8) {
            values[filled++] = (uint8_t)packer->waiting;
            packer->waiting >>= 8;
            packer->waiting_bits -= 8;
        }
    }
    return filled;
}

XStatus read_unpacking(const Input *input, size_t position, unsigned bits, size_t first, uint8_t *values,
                       size_t count) {
    uint8_t packed[VALUES_A_READ] = {0};
    for (size_t done = 0; done < count; done += VALUES_A_READ) {
        size_t part = min_size(count - done, VALUES_A_READ);
        size_t start = (first + done) * bits;
        TRY(input_read(input, position + start / 8, packed, divide_up(start % 8 + part * bits, 8)));
        for (size_t i = 0, bit = start % 8; i < part; i++, bit += bits) {
            unsigned pair = packed[bit / 8] | (unsigned)packed[bit / 8 + 1] << 8;
            values[done + i] = (uint8_t)low_bits(pair >> bit % 8, bits);
        }
    }
    return XM_OK;
}
