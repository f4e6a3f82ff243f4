/* Assignment at indices. Of equal indices only the last one writes, so no two threads meet in an element. */
#include "core/cuda/deferred_error.cuh"
#include "core/index/cuda/word.cuh"

using Slot = unsigned long long;

/* With a short list each block builds a table for itself, so blocks should be few and do much. */
constexpr int64_t MOST_BLOCKS_WITH_OWN_TABLE = 1024;

/* A hash table from each target to the last place that names it. A slot holds that place plus 1, or 0, and
 * the list itself serves as its key. At most half of the slots are ever filled. */
struct LastPlaces {
    const KernelCall &call;
    Slot *slots;
    int bits; /* of a slot's number */

    __device__ int64_t length() const {
        return last_dim(&call.operand[0], 1);
    }
    __device__ uint64_t target_of(int64_t place) const {
        return index_target(&call.operand[2], place, length());
    }
    __device__ bool is_in_range(uint64_t target) const {
        return target < static_cast<uint64_t>(length());
    }
    __device__ uint64_t home(uint64_t target) const {
        return target * 0x9e3779b97f4a7c15U >> (64 - bits);
    }
    __device__ uint64_t after(uint64_t slot) const {
        return (slot + 1) & ((uint64_t{1} << bits) - 1);
    }
    __device__ bool ends_search(Slot entry, uint64_t target) const {
        return entry == 0 || target_of(static_cast<int64_t>(entry - 1)) == target;
    }

    __device__ void add(int64_t place, bool reports) const {
        uint64_t target = target_of(place);
        if (!is_in_range(target)) {
            if (reports)
                defer_error(call, index_error(&call, &call.operand[2], place, length()));
            return;
        }
        Slot own = static_cast<Slot>(place) + 1;
        uint64_t slot = home(target);
        while (!ends_search(atomicCAS(&slots[slot], Slot{0}, own), target))
            slot = after(slot);
        atomicMax(&slots[slot], own);
    }

    __device__ bool is_last(int64_t place, uint64_t target) const {
        Slot own = static_cast<Slot>(place) + 1;
        uint64_t slot = home(target);
        while (slots[slot] != own && !ends_search(slots[slot], target))
            slot = after(slot);
        return slots[slot] == own;
    }
};

/* Threads take a word each. Neighbours take neighbouring places where the indexed axis is the innermost in
 * memory, and otherwise neighbouring rows. */
struct Work {
    int64_t rows, places, words_in_element;
    bool places_first;
    int word, table_bits;
};

static __global__ void fill_table_kernel(CALL_PARAMETER, Work work) {
    await_earlier_kernels();
    const KernelCall &call = descriptor;
    LastPlaces table = {call, reinterpret_cast<Slot *>(call.operand[3].data), work.table_bits};
    for (int64_t place = grid_thread(); place < work.places; place += grid_threads())
        table.add(place, true);
}

/* The whole block calls it together. */
static __device__ void fill_own_table(const LastPlaces &table, int64_t places) {
    for (int slot = static_cast<int>(threadIdx.x); slot < 1 << table.bits; slot += BLOCK)
        table.slots[slot] = 0;
    __syncthreads();
    for (int64_t place = threadIdx.x; place < places; place += BLOCK)
        table.add(place, blockIdx.x == 0);
    __syncthreads();
}

static __device__ char *element_at(const Operand &operand, int64_t row, int64_t place, const Work &work) {
    int64_t offset =
        offset_over(&operand.layout, operand.layout.rank - 1, row) + place * last_stride(&operand, 1);
    return operand.data + offset * work.words_in_element * work.word;
}

static __global__ void assign_kernel(CALL_PARAMETER, Work work) {
    await_earlier_kernels();
    const KernelCall &call = descriptor;
    __shared__ Slot own_slots[2 * SHORT_INDEX_LIST];
    bool is_short = work.places <= SHORT_INDEX_LIST;
    LastPlaces table = {call, is_short ? own_slots : reinterpret_cast<Slot *>(call.operand[3].data),
                        work.table_bits};
    if (is_short)
        fill_own_table(table, work.places);

    int64_t words = work.rows * work.places * work.words_in_element;
    for (int64_t i = grid_thread(); i < words; i += grid_threads()) {
        int64_t element = i / work.words_in_element;
        int64_t word = i % work.words_in_element;
        int64_t place = work.places_first ? element % work.places : element / work.rows;
        int64_t row = work.places_first ? element / work.places : element % work.rows;
        uint64_t target = table.target_of(place);
        if (table.is_in_range(target) && table.is_last(place, target))
            copy_words<1>(work.word, element_at(call.operand[0], row, static_cast<int64_t>(target), work),
                          element_at(call.operand[1], row, place, work), word, 1, work.words_in_element);
    }
}

static XStatus fill_table(Queue queue, const KernelCall *call, Work work) {
    cudaError_t error = cudaMemsetAsync(call->operand[3].data, 0, sizeof(Slot) << work.table_bits,
                                        static_cast<cudaStream_t>(queue.handle));
    TRY(cuda_check(error, "cudaMemsetAsync"));
    return launch(queue, fill_table_kernel, work.places, BLOCK, *call, work);
}

XStatus cuda_assign_at(Queue queue, const KernelCall *call) {
    const Operand *dst = &call->operand[0];
    const Operand *src = &call->operand[1];
    int64_t element_bytes = static_cast<int64_t>(xm_dtype_size(dst->dtype));

    Work work;
    work.rows = count_over(&dst->layout, dst->layout.rank - 1);
    work.places = last_dim(src, 1);
    work.word = widest_word(dst, src, element_bytes);
    work.words_in_element = element_bytes / work.word;
    work.places_first = last_stride(dst, 1) < last_stride(dst, 2);
    work.table_bits = static_cast<int>(floor_log2(static_cast<size_t>(index_table_slots(work.places))));

    int64_t threads = work.rows * work.places * work.words_in_element;
    if (work.places > SHORT_INDEX_LIST)
        TRY(fill_table(queue, call, work));
    else
        threads = lesser(threads, MOST_BLOCKS_WITH_OWN_TABLE * BLOCK);
    /* Even without rows, one block checks the indices. */
    return launch(queue, assign_kernel, threads > 0 ? threads : 1, BLOCK, *call, work);
}
