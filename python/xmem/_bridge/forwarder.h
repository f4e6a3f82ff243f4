/* A GPU allocator for PyTorch that passes each call on to another. */
#ifndef XMEM_PYTHON_FORWARDER_H
#define XMEM_PYTHON_FORWARDER_H

#include <c10/cuda/CUDACachingAllocator.h>

using c10::cuda::CUDACachingAllocator::CUDAAllocator;

namespace forwarding {

/* The virtual functions of CUDAAllocator in any release. Their parameters change from one to the next, so
 * each gets a layer that takes them from the header, and is empty where the function is missing. */
// clang-format off
#define EACH_FUNCTION(X)                                                                                    \
    X(allocate) X(allocateWithAddress) X(raw_alloc) X(raw_alloc_with_stream) X(raw_delete) X(raw_deleter)   \
    X(init) X(initialized) X(name) X(enable) X(isEnabled) X(emptyCache) X(cacheInfo) X(getBaseAllocation)   \
    X(getMemoryFraction) X(setMemoryFraction) X(getMemoryInfo) X(getDeviceStats) X(resetAccumulatedStats)   \
    X(resetPeakStats) X(getExpandableSegmentSizes) X(restoreExpandableSegment)                              \
    X(beginAllocateToPool) X(endAllocateToPool) X(createOrIncrefPool) X(ensureExistsAndIncrefPool)          \
    X(releasePool) X(getPoolUseCount) X(setUseOnOOM) X(setNoSplit) X(checkPoolLiveAllocations)              \
    X(getCheckpointState) X(setCheckpointPoolState) X(markCaptureBegin) X(markCaptureEnd)                   \
    X(isCaptureContext) X(snapshot) X(isHistoryEnabled) X(recordHistory) X(recordAnnotation)                \
    X(annotateMemory) X(getContextForPointer) X(pushCompileContext) X(popCompileContext)                    \
    X(supportsUserMetadata) X(setUserMetadata) X(getUserMetadata) X(attachOutOfMemoryObserver)              \
    X(attachOomRejectionObserver) X(attachAllocatorTraceTracker) X(shareIpcHandle) X(getIpcDevPtr)          \
    X(enablePeerAccess) X(memcpyAsync) X(copy_data) X(is_simple_data_ptr)
// clang-format on

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are names and qualifiers
#define DEFINE_OVERRIDE(function, qualifier)                                           \
    template <typename Base, typename Result, typename Owner, typename... Parameters>  \
    struct Layer_##function<Base, Result (Owner::*)(Parameters...) qualifier> : Base { \
        Result function(Parameters... arguments) qualifier override {                  \
            return this->inner->function(std::forward<Parameters>(arguments)...);      \
        }                                                                              \
    };

#define DEFINE_LAYER(function)                                               \
    template <typename Base> decltype(&Base::function) find_##function(int); \
    template <typename Base> void find_##function(long);                     \
    template <typename Base, typename = decltype(find_##function<Base>(0))>  \
    struct Layer_##function : Base {};                                       \
    DEFINE_OVERRIDE(function, )                                              \
    DEFINE_OVERRIDE(function, const)

#define OPEN_LAYER(function) Layer_##function <
#define CLOSE_LAYER(function) >
// NOLINTEND(bugprone-macro-parentheses)

class Innermost : public CUDAAllocator {
  public:
    using CUDAAllocator::recordStream; /* which is overloaded, and so can have no layer */

    void recordStream(const c10::DataPtr &memory, c10::cuda::CUDAStream stream) override {
        inner->recordStream(memory, stream);
    }

  protected:
    CUDAAllocator *inner = nullptr; // NOLINT(misc-non-private-member-variables-in-classes)
};

EACH_FUNCTION(DEFINE_LAYER)

using Layers = EACH_FUNCTION(OPEN_LAYER) Innermost EACH_FUNCTION(CLOSE_LAYER);

} // namespace forwarding

class Forwarder : public forwarding::Layers {
  public:
    explicit Forwarder(CUDAAllocator *to) {
        inner = to;
    }
};

#endif
