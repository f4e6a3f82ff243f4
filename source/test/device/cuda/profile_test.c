/* The ranges as a profiler sees them. NVTX takes a tool that is linked into the program. */
#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>
#include <stdlib.h>
#include <string.h>

#include "test/support/sample.h"

SUITE("device/profile", ON_ALL);

/* Each range as "(name" at its beginning and ")" at its end, as far as there is room. */
static _Thread_local char timeline[1024];
static _Thread_local int depth;

static void record(const char *mark, const char *name) {
    size_t used = strlen(timeline);
    snprintf(timeline + used, sizeof timeline - used, "%s%s", mark, name);
}

static int push(const char *name) {
    record("(", name);
    return depth++;
}

static int pop(void) {
    record(")", "");
    return --depth;
}

static int attach(NvtxGetExportTableFunc_t export_table) {
    const NvtxExportTableCallbacks *callbacks = export_table(NVTX_ETID_CALLBACKS);
    NvtxFunctionTable functions = NULL;
    unsigned count = 0;
    if (!callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE, &functions, &count))
        return 0;
    *functions[NVTX_CBID_CORE_RangePushA] = (NvtxFunctionPointer)push;
    *functions[NVTX_CBID_CORE_RangePop] = (NvtxFunctionPointer)pop;
    return 1;
}

NvtxInitializeInjectionNvtxFunc_t InitializeInjectionNvtx2_fnptr = attach;

static void skip_under_another_tool(void) {
    if (getenv("NVTX_INJECTION64_PATH"))
        test_skip("another tool takes the ranges");
}

#define CHECK_RANGE(succeeds, name)                                                          \
    do {                                                                                     \
        timeline[0] = '\0';                                                                  \
        CHECK(succeeds);                                                                     \
        CHECK_THAT(strstr(timeline, "(" name) && depth == 0, "the ranges are %s", timeline); \
    } while (0)

TEST(slow_calls_show_as_ranges) {
    skip_under_another_tool();
    XMem *pool = test_pool();
    XTensor *gap = NULL;
    CHECK_RANGE((gap = xm_empty(pool, XM_U8, XM_SHAPE(4096))) != NULL, "xmem grow");
    XTensor *list[] = {counting_tensor(host_pool(), XM_SHAPE(4)), counting_tensor(host_pool(), XM_SHAPE(4))};
    CHECK_RANGE(xm_flush(list, 1, pool) == XM_OK, "xmem flush");
    CHECK_RANGE(xm_prefetch(list, 2, pool) == XM_OK, "xmem prefetch");
    CHECK_RANGE(xm_copy_many(list, list + 1, 1) == XM_OK, "xmem copy_many");
    CHECK_RANGE(xm_mirror(list, 2, host_pool()) == XM_OK, "xmem mirror");
    CHECK_RANGE(xm_pack(list, 2) != NULL, "xmem pack");
    xm_release(gap);
    CHECK_RANGE(xm_pool_compact(pool) == XM_OK, "xmem compact");
    CHECK_RANGE(xm_pool_trim(pool) == XM_OK, "xmem trim");
}

TEST(a_call_that_fails_ends_its_range) {
    skip_under_another_tool();
    XTensor *tensor = counting_tensor(test_pool(), XM_SHAPE(4));
    CHECK_MADE(xm_lock(tensor, XM_READ));
    CHECK_RANGE(xm_flush(&tensor, 1, host_pool()) == XM_ERR_IN_USE, "xmem flush");
    CHECK_RANGE(xm_pack(&tensor, 1) == NULL, "xmem pack");
    CHECK_OK(xm_unlock(tensor));
}
