/* Runs a kernel of your own over locked tensors, on a stream of your own, between xmem's operations:
 *
 *     nvcc -arch=native -forward-unknown-to-host-compiler own_kernel.cu $(pkg-config --cflags --libs xmem)
 *
 * The operations run on CUDA's default stream. A lock makes the current stream wait for them, and they wait
 * for what was queued there before the unlock, so the program needs no event and no synchronization. */
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <vector>
#include <xmem.h>

constexpr int GPU = 0, COUNT = 1 << 22, STEPS = 20, THREADS = 256;

static void require(bool holds, const char *otherwise) {
    if (!holds) {
        fprintf(stderr, "own_kernel: %s\n", otherwise);
        exit(EXIT_FAILURE);
    }
}

static void check(XStatus status) {
    require(status == XM_OK, xm_last_error());
}

static void check(cudaError_t error) {
    require(error == cudaSuccess, cudaGetErrorString(error));
}

static __global__ void xor_kernel(uint32_t *values, const uint32_t *masks, int64_t count) {
    int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
    if (i < count)
        values[i] ^= masks[i];
}

static void xor_into(XTensor *values, XTensor *masks, XStream *stream) {
    XStream *earlier = xm_stream_current(GPU);
    check(xm_stream_set_current(stream));
    auto *written = static_cast<uint32_t *>(xm_lock(values, XM_READ_WRITE));
    auto *read = static_cast<const uint32_t *>(xm_lock(masks, XM_READ));
    require(written && read, xm_last_error());

    int64_t count = xm_element_count(values);
    auto blocks = static_cast<unsigned>((count + THREADS - 1) / THREADS);
    auto cuda_stream = static_cast<cudaStream_t>(xm_stream_handle(stream));
    xor_kernel<<<blocks, THREADS, 0, cuda_stream>>>(written, read, count);
    check(cudaGetLastError());

    check(xm_unlock(masks)); /* the kernel need not have ended */
    check(xm_unlock(values));
    check(xm_stream_set_current(earlier));
}

static std::vector<uint32_t> compute(XStream *stream) {
    XTensor *values = xm_range(xm_pool(GPU), XM_U32, 0, COUNT, 1);
    for (int step = 0; step < STEPS; step++) {
        XTensor *masks = xm_affine(values, 6, step);
        xor_into(values, masks, stream);
        xm_release(masks); /* its memory is not reused under the kernel */
    }
    std::vector<uint32_t> result(COUNT);
    check(xm_read(values, result.data(), COUNT * sizeof(uint32_t)));
    xm_release(values);
    return result;
}

static uint32_t expected(uint32_t value) {
    for (uint32_t step = 0; step < STEPS; step++)
        value ^= 6 * value + step;
    return value;
}

int main() {
    if (xm_gpu_count() == 0) {
        puts("There is no GPU here, so there is nothing to show.");
        return EXIT_SUCCESS;
    }
    cudaStream_t cuda_stream;
    check(cudaStreamCreateWithFlags(&cuda_stream, cudaStreamNonBlocking));
    XStream *stream = xm_stream_wrap(GPU, cuda_stream);
    std::vector<uint32_t> result = compute(stream);
    check(xm_stream_free(stream));
    check(cudaStreamDestroy(cuda_stream));

    for (uint32_t i = 0; i < COUNT; i++)
        require(result[i] == expected(i), "a value is wrong");
    puts("The values are right, from xmem's operations and the kernel in turn.");
    return EXIT_SUCCESS;
}
