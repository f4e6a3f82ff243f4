/* Chunks: 16 aligned bytes of floats, which a thread moves in one access.
 *
 * Kernels are made for each size of float: T is double, float, or Half for both f16 and bf16, which the dtype
 * tells apart at run time. */
#ifndef XMEM_CORE_CUDA_CHUNK_CUH
#define XMEM_CORE_CUDA_CHUNK_CUH

#include "core/cuda/pack.cuh"

using Half = uint16_t;
using Chunk = uint4;

template <typename T> constexpr int IN_A_CHUNK = sizeof(Chunk) / sizeof(T);
template <typename T> using Wide = std::conditional_t<sizeof(T) == sizeof(double), double, float>;
template <typename T> using Numbers = Pack<Wide<T>, IN_A_CHUNK<T>>;

inline int in_a_chunk(XDType dtype) {
    return static_cast<int>(sizeof(Chunk) / xm_dtype_size(dtype));
}

template <typename To, typename From> __device__ To same_bits(const From &from) {
    static_assert(sizeof(To) == sizeof(From));
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}

template <typename T> __device__ Wide<T> widen(XDType dtype, T stored) {
    if constexpr (std::is_same_v<T, Half>)
        return dtype == XM_BF16 ? bf16_to_float(stored) : f16_to_float(stored);
    else
        return stored;
}

/* Two 16-bit floats in a word, the first in its low half. */
inline __device__ uint32_t narrow_pair(XDType dtype, float low, float high) {
#if __CUDA_ARCH__ >= 800
    uint32_t word;
    if (dtype == XM_BF16)
        asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
    else
        asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
    return word;
#else
    return dtype == XM_BF16 ? bf16_from_float(low) | uint32_t{bf16_from_float(high)} << 16
                            : f16_from_float(low) | uint32_t{f16_from_float(high)} << 16;
#endif
}

template <typename T> __device__ T narrow(XDType dtype, Wide<T> value) {
    if constexpr (std::is_same_v<T, Half>)
        return static_cast<Half>(narrow_pair(dtype, value, 0));
    else
        return value;
}

template <typename T> __device__ Numbers<T> widen_chunk(XDType dtype, Chunk chunk) {
    if constexpr (std::is_same_v<T, Half>) {
        const uint32_t words[] = {chunk.x, chunk.y, chunk.z, chunk.w};
        Numbers<T> numbers;
        if (dtype == XM_BF16)
            for (int i = 0; i < IN_A_CHUNK<T>; i++)
                numbers.at[i] = __uint_as_float(i % 2 ? words[i / 2] & 0xffff0000U : words[i / 2] << 16);
        else
            for (int i = 0; i < IN_A_CHUNK<T>; i++)
                numbers.at[i] = f16_to_float(static_cast<Half>(words[i / 2] >> (i % 2 * 16)));
        return numbers;
    } else {
        return same_bits<Numbers<T>>(chunk);
    }
}

template <typename T> __device__ Chunk narrow_chunk(XDType dtype, const Numbers<T> &numbers) {
    const Wide<T> *at = numbers.at;
    if constexpr (std::is_same_v<T, Half>)
        return {narrow_pair(dtype, at[0], at[1]), narrow_pair(dtype, at[2], at[3]),
                narrow_pair(dtype, at[4], at[5]), narrow_pair(dtype, at[6], at[7])};
    else
        return same_bits<Chunk>(numbers);
}

/* One number of any float under f64. Out of line, as f8 takes many instructions and is rare. */
[[maybe_unused]] static __noinline__ __device__ float load_any(XDType dtype, const void *array,
                                                               int64_t index) {
    return load_f32(dtype, array, index);
}

[[maybe_unused]] static __noinline__ __device__ void store_any(XDType dtype, void *array, int64_t index,
                                                               float value) {
    store_f32(dtype, array, index, value);
}

inline __host__ __device__ bool starts_chunk(const void *address) {
    return reinterpret_cast<uintptr_t>(address) % sizeof(Chunk) == 0;
}

/* Loads COUNT chunks' worth of adjacent numbers, `step` numbers apart, with `rest` for those from the `count`
 * on. Where they are whole and aligned, no load waits for another: a branch around each would make it. */
template <int COUNT, typename T>
__device__ Pack<Chunk, COUNT> load_chunks(const T *from, int step, int count, T rest, bool are_whole) {
    Pack<T, IN_A_CHUNK<T>> numbers;
    for (T &number : numbers.at)
        number = rest;
    Pack<Chunk, COUNT> chunks;
    if (are_whole) {
#pragma unroll
        for (int i = 0; i < COUNT; i++)
            chunks.at[i] = i * step < count ? *reinterpret_cast<const Chunk *>(from + i * step)
                                            : same_bits<Chunk>(numbers);
        return chunks;
    }
#pragma unroll
    for (int i = 0; i < COUNT; i++) {
#pragma unroll
        for (int k = 0; k < IN_A_CHUNK<T>; k++)
            numbers.at[k] = i * step + k < count ? from[i * step + k] : rest;
        chunks.at[i] = same_bits<Chunk>(numbers);
    }
    return chunks;
}

/* A chunk's worth of numbers that lie in memory in their wide type, from the start of a chunk on. */
template <typename T> __device__ Numbers<T> load_wide(const Wide<T> *from) {
    constexpr int CHUNKS = sizeof(Numbers<T>) / sizeof(Chunk);
    Pack<Chunk, CHUNKS> chunks;
#pragma unroll
    for (int i = 0; i < CHUNKS; i++)
        chunks.at[i] = __ldca(reinterpret_cast<const Chunk *>(from) + i);
    return same_bits<Numbers<T>>(chunks);
}

/* Into the second cache, which takes no registers. */
inline __device__ void prefetch(const void *address) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

/* A chunk's worth at any address, of which `count` may be there. */
template <typename T>
__device__ void store_numbers(XDType dtype, T *to, int count, const Numbers<T> &numbers) {
    Chunk chunk = narrow_chunk<T>(dtype, numbers);
    if (count >= IN_A_CHUNK<T> && starts_chunk(to)) {
        *reinterpret_cast<Chunk *>(to) = chunk;
        return;
    }
#pragma unroll
    for (int i = 0; i < IN_A_CHUNK<T>; i++)
        if (i < count)
            to[i] = same_bits<Pack<T, IN_A_CHUNK<T>>>(chunk).at[i];
}

/* Good to a few roundings of the row's greatest term, which is 1. */
inline __device__ float exp_of_deficit(float x) {
    float power;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x * static_cast<float>(M_LOG2E)));
    return power;
}

inline __device__ double exp_of_deficit(double x) {
    return exp(x);
}

/* Starts a copy to shared memory that needs no registers. */
inline __device__ void start_copy(Chunk *to, const Chunk *from) {
#if __CUDA_ARCH__ >= 800
    auto address = static_cast<unsigned>(__cvta_generic_to_shared(to));
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(address), "l"(from) : "memory");
#else
    *to = *from;
#endif
}

inline __device__ void await_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

/* Adjacent numbers at any address: a head, whole chunks, and a tail. Head and tail are shorter than a chunk.
 */
template <typename T, typename Count> struct Cut {
    int head, tail;
    Count chunks;

    __device__ Cut(const T *first, Count count) {
        head = static_cast<int>(-reinterpret_cast<uintptr_t>(first) % sizeof(Chunk) / sizeof(T));
        head = count < head ? static_cast<int>(count) : head;
        auto rest = static_cast<std::make_unsigned_t<Count>>(count - head);
        chunks = static_cast<Count>(rest / IN_A_CHUNK<T>);
        tail = static_cast<int>(rest % IN_A_CHUNK<T>);
    }

    /* Where a chunk starts among the numbers. The tail comes as one more. */
    __device__ Count start_of(Count chunk) const {
        return head + chunk * IN_A_CHUNK<T>;
    }
};

#endif
