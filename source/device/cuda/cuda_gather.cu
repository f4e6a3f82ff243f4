/* One kernel that copies many pieces, within a GPU or across the bus.
 *
 * The pieces are cut into tiles, and each warp copies one tile at a time. The list travels in the kernel's
 * parameters, so it needs no memory of its own and no transfer before the copy can start. */
#include "device/cuda/cuda_copy.h"
#include "device/cuda/cuda_word.cuh"

namespace {

constexpr unsigned WARP = 32;
constexpr unsigned WARPS_A_BLOCK = 8;
constexpr unsigned LOADS_IN_FLIGHT = 8;
constexpr unsigned TILE_BYTES = WARP * LOADS_IN_FLIGHT * sizeof(uint4);
constexpr size_t LONGEST_ENTRY = size_t{1} << 30;

/* These few fill the bus, and leave the rest of the GPU to the computation. */
constexpr unsigned BLOCKS_OVER_BUS = 64;

/* A launch costs time by the size of its parameters, whose limit is 32,764 bytes. */
constexpr unsigned SHORT_LIST = 80;
constexpr unsigned LONG_LIST = 1360;

template <unsigned Capacity> struct List {
    unsigned count;
    unsigned end_tile[Capacity];
    unsigned bytes[Capacity];
    char *to[Capacity];
    const char *from[Capacity];
};

/* Returns the bytes copied. */
template <typename Word>
__device__ unsigned copy_words(char *to, const char *from, unsigned bytes, unsigned lane) {
    unsigned count = bytes / sizeof(Word);
    for (unsigned first = lane; first < count; first += WARP * LOADS_IN_FLIGHT)
        copy_words_of<LOADS_IN_FLIGHT, Word>(to, from, first, WARP, count);
    return count * sizeof(Word);
}

__device__ void copy_tile(char *to, const char *from, unsigned bytes, unsigned lane) {
    uintptr_t addresses = reinterpret_cast<uintptr_t>(to) | reinterpret_cast<uintptr_t>(from);
    unsigned done = 0;
    if (addresses % sizeof(uint4) == 0)
        done = copy_words<uint4>(to, from, bytes, lane);
    else if (addresses % sizeof(unsigned) == 0)
        done = copy_words<unsigned>(to, from, bytes, lane);
    copy_words<char>(to + done, from + done, bytes - done, lane);
}

/* The entry that holds the tile; it is `first` or a later one. A search misses the constant cache at most of
 * its steps, so two guesses come first: the same long piece again, and pieces of one size. */
template <unsigned Capacity>
__device__ unsigned find_entry(const List<Capacity> &list, unsigned first, unsigned tile) {
    unsigned last = list.count - 1;
    if (list.end_tile[first] > tile)
        return first;
    auto guess = static_cast<unsigned>(uint64_t{tile} * list.count / list.end_tile[last]);
    if (guess > first && list.end_tile[guess] > tile && list.end_tile[guess - 1] <= tile)
        return guess;
    while (first < last) {
        unsigned middle = (first + last) / 2;
        if (list.end_tile[middle] > tile)
            last = middle;
        else
            first = middle + 1;
    }
    return first;
}

template <unsigned Capacity>
__global__ void __launch_bounds__(WARP *WARPS_A_BLOCK) gather(const __grid_constant__ List<Capacity> list) {
    unsigned tiles = list.end_tile[list.count - 1];
    unsigned entry = 0;
    for (unsigned tile = blockIdx.x * WARPS_A_BLOCK + threadIdx.x / WARP; tile < tiles;
         tile += gridDim.x * WARPS_A_BLOCK) {
        entry = find_entry(list, entry, tile);
        unsigned offset = (tile - (entry > 0 ? list.end_tile[entry - 1] : 0)) * TILE_BYTES;
        copy_tile(list.to[entry] + offset, list.from[entry] + offset,
                  min(list.bytes[entry] - offset, TILE_BYTES), threadIdx.x % WARP);
    }
}

struct Cursor {
    const Piece *piece, *end;
    size_t offset;
};

/* Launches for as many pieces as the list holds, and moves the cursor past them. */
template <unsigned Capacity>
cudaError_t launch_list(Cursor &next, unsigned most_blocks, cudaStream_t stream) {
    List<Capacity> list;
    unsigned tiles = 0;
    for (list.count = 0; list.count < Capacity && next.piece != next.end; list.count++) {
        size_t left = next.piece->bytes - next.offset;
        unsigned bytes = static_cast<unsigned>(left < LONGEST_ENTRY ? left : LONGEST_ENTRY);
        tiles += (bytes + TILE_BYTES - 1) / TILE_BYTES;
        list.end_tile[list.count] = tiles;
        list.bytes[list.count] = bytes;
        list.to[list.count] = next.piece->to + next.offset;
        list.from[list.count] = next.piece->from + next.offset;
        next.offset += bytes;
        if (bytes == left)
            next = {next.piece + 1, next.end, 0};
    }
    unsigned blocks = min(tiles / WARPS_A_BLOCK + 1, most_blocks);
    void *arguments[] = {&list};
    return cudaLaunchKernel(reinterpret_cast<const void *>(gather<Capacity>), blocks, WARP * WARPS_A_BLOCK,
                            arguments, 0, stream);
}

} // namespace

cudaError_t launch_gather(Queue queue, const Piece *pieces, size_t count, bool over_bus, size_t *launches) {
    auto stream = static_cast<cudaStream_t>(queue.handle);
    unsigned most_blocks =
        over_bus ? BLOCKS_OVER_BUS : 8 * static_cast<unsigned>(cuda_multiprocessors(queue.device));
    cudaError_t error = cudaSuccess;
    for (Cursor next{pieces, pieces + count, 0}; next.piece != next.end && error == cudaSuccess; ++*launches)
        error = next.end - next.piece <= SHORT_LIST ? launch_list<SHORT_LIST>(next, most_blocks, stream)
                                                    : launch_list<LONG_LIST>(next, most_blocks, stream);
    return error;
}
