/* The private pools of CUDA graphs and of torch.cuda.MemPool, inside xmem's pools.
 *
 * PyTorch's native allocator places the blocks of a private pool, since torch.compile relies on its
 * checkpoints and on its rules for reuse within a capture. The segments that it cuts them from are blocks of
 * xmem's pool, and so count against the limit.
 *
 * A pool orders the reuse of memory by events, and a stream that is being captured takes none. So the GPU is
 * idle when a capture begins, blocks that are freed during it are kept from the pool until it has ended, and
 * segments are allocated on a stream of their own. */
#ifndef XMEM_PYTHON_GRAPH_ALLOCATOR_H
#define XMEM_PYTHON_GRAPH_ALLOCATOR_H

#include "pool_allocator.h"

#include <c10/core/DeviceGuard.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/cuda/CUDAPluggableAllocator.h>

#include <algorithm>
#include <map>

class GraphAllocator : public PoolAllocator {
    using PoolId = c10::cuda::MempoolId_t;
    using Filter = std::function<bool(cudaStream_t)>;

  public:
    explicit GraphAllocator(CUDAAllocator *native)
        : PoolAllocator(native),
          segments(torch::cuda::CUDAPluggableAllocator::createCustomAllocator(
              [this](size_t bytes, int gpu, cudaStream_t) { return take_segment(bytes, gpu); },
              [this](void *segment, size_t, int gpu, cudaStream_t) { give_segment(segment, gpu); })) {}

    void createOrIncrefPool(c10::DeviceIndex gpu, PoolId pool, std::shared_ptr<CUDAAllocator> own) override {
        TORCH_CHECK(!own,
                    "under xmem.use_in_torch, a MemPool takes its memory from xmem: give it no allocator");
        side_stream(gpu); /* is made before any capture */
        inner->createOrIncrefPool(gpu, pool, is_in_use(gpu, pool) ? nullptr : segments);
    }

    /* A graph's filter takes no stream yet, as its capture begins next. A MemPool's takes the current one. */
    void beginAllocateToPool(c10::DeviceIndex gpu, PoolId pool, Filter filter) override {
        cudaStream_t stream = c10::cuda::getCurrentCUDAStream(gpu);
        if (!filter(stream) && !is_being_captured(stream) && !has_capture(gpu)) {
            give_postponed();
            check(pools->sync(gpu));
        }
        createOrIncrefPool(gpu, pool, nullptr);
        const auto release = c10::make_scope_exit([&] { inner->releasePool(gpu, pool); });
        inner->beginAllocateToPool(gpu, pool, filter);
        const std::lock_guard<std::mutex> lock(mutex);
        routes.push_back({gpu, pool, std::move(filter), stream});
    }

    void endAllocateToPool(c10::DeviceIndex gpu, PoolId pool) override {
        close_route(gpu, pool);
        inner->endAllocateToPool(gpu, pool);
        give_postponed();
    }

    /* torch.compile expects one deleter for all of an allocator's blocks. */
    c10::cuda::CUDACachingAllocator::CheckpointDelta
    setCheckpointPoolState(c10::DeviceIndex gpu,
                           std::shared_ptr<c10::cuda::CUDACachingAllocator::AllocatorState> state) override {
        auto delta = inner->setCheckpointPoolState(gpu, std::move(state));
        for (c10::DataPtr &block : delta.dataptrs_allocd)
            (void)block.compare_exchange_deleter(block.get_deleter(), raw_deleter());
        note_private_blocks(gpu);
        return delta;
    }

    /* A MemPool that dies names itself. */
    void emptyCache(PoolId pool) override {
        give_unused_segments(pool);
        if (pool == PoolId())
            PoolAllocator::emptyCache(pool);
    }

  private:
    /* Requests go to the private pool while their stream passes the filter. */
    struct Route {
        int gpu;
        PoolId pool;
        Filter filter;
        cudaStream_t opened_on;
    };

    /* ---- blocks ---- */

    void *take(size_t bytes, TorchStream stream) override {
        if (!is_routed(stream))
            return PoolAllocator::take(bytes, stream);
        void *block = inner->raw_alloc_with_stream(bytes, static_cast<cudaStream_t>(stream.handle));
        note_private_blocks(stream.dev_id);
        return block;
    }

    void give(void *address, TorchStream stream) override {
        if (!has_capture(stream.dev_id))
            return PoolAllocator::give(address, stream);
        const std::lock_guard<std::mutex> lock(mutex);
        postponed.emplace_back(address, stream);
    }

    void give_postponed() {
        std::unique_lock<std::mutex> lock(mutex);
        const auto due = std::exchange(postponed, {});
        lock.unlock();
        for (const auto &[address, stream] : due)
            give(address, stream);
    }

    void give_to_inner(void *address) override {
        inner->raw_delete(address);
        note_all_private_blocks();
    }

    void note_private_blocks(int gpu) {
        record(gpu, &Ledger::note_private_blocks, inner->getDeviceStats(static_cast<c10::DeviceIndex>(gpu)));
    }

    void note_all_private_blocks() {
        for (int gpu = 0; gpu < c10::cuda::device_count() && inner->initialized(); gpu++)
            if (pools->serves(gpu))
                note_private_blocks(gpu);
    }

    /* ---- segments ---- */

    /* As after cudaMalloc, no work is using the memory. */
    void *take_segment(size_t bytes, int gpu) {
        const TorchStream stream = side_stream(gpu);
        void *segment = take_within_fraction(bytes, stream);
        auto give_back = c10::make_scope_exit([&] { pools->free(segment, stream); });
        check(core->finish(stream));
        give_back.release();
        return segment;
    }

    /* As cudaFree does, it waits for replays on any stream. A capture began with such a wait. */
    void give_segment(void *segment, int gpu) {
        if (has_capture(gpu) || pools->sync(gpu))
            give(segment, side_stream(gpu));
    }

    void give_unused_segments(PoolId pool) {
        inner->emptyCache(pool);
        give_postponed();
        note_all_private_blocks();
    }

    bool reclaim(int gpu) override {
        const size_t live_bytes = pools->live_bytes(gpu);
        give_unused_segments({});
        return pools->live_bytes(gpu) < live_bytes;
    }

    TorchStream side_stream(int gpu) {
        const std::lock_guard<std::mutex> lock(mutex);
        cudaStream_t &stream = side_streams[gpu];
        if (!stream) {
            const c10::DeviceGuard guard({c10::kCUDA, static_cast<c10::DeviceIndex>(gpu)});
            C10_CUDA_CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
        }
        return {gpu, stream};
    }

    /* PyTorch tells of a pool that it does not know only by throwing. */
    bool is_in_use(c10::DeviceIndex gpu, PoolId pool) try {
        return inner->getPoolUseCount(gpu, pool) > 0;
    } catch (const c10::Error &) {
        return false;
    }

    /* ---- routes ---- */

    bool is_routed(TorchStream stream) {
        const std::lock_guard<std::mutex> lock(mutex);
        return std::any_of(routes.begin(), routes.end(), [stream](const Route &route) {
            return route.gpu == stream.dev_id && route.filter(static_cast<cudaStream_t>(stream.handle));
        });
    }

    /* CUDA is asked, since PyTorch leaves the route of a capture that has failed open. */
    bool has_capture(int gpu) {
        const std::lock_guard<std::mutex> lock(mutex);
        return std::any_of(routes.begin(), routes.end(), [gpu](const Route &route) {
            return route.gpu == gpu && is_being_captured(route.opened_on);
        });
    }

    static bool is_being_captured(cudaStream_t stream) {
        cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
        if (stream && cudaStreamIsCapturing(stream, &status) != cudaSuccess)
            (void)cudaGetLastError();
        return status != cudaStreamCaptureStatusNone;
    }

    void close_route(int gpu, PoolId pool) {
        const std::lock_guard<std::mutex> lock(mutex);
        const auto found = std::find_if(routes.begin(), routes.end(), [&](const Route &route) {
            return route.gpu == gpu && route.pool == pool;
        });
        if (found != routes.end())
            routes.erase(found);
    }

    const std::shared_ptr<CUDAAllocator> segments;

    std::mutex mutex; /* guards the rest */
    std::vector<Route> routes;
    std::vector<std::pair<void *, TorchStream>> postponed;
    std::map<int, cudaStream_t> side_streams;
};

#endif
