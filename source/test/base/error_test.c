#include <string.h>

#include "test/support/sample.h"

SUITE("base/error", ON_CPU);

static XTensor *make_negative_shape(void) {
    return xm_zeros(host_pool(), XM_F32, XM_SHAPE(4, -7));
}

TEST(a_message_names_the_call_and_the_figures) {
    CHECK_NULL(make_negative_shape(), XM_ERR_SHAPE, "xm_zeros", "-7");
}

TEST(a_success_does_not_clear_the_latest_failure) {
    CHECK_NULL(make_negative_shape(), XM_ERR_SHAPE);
    const char *message = xm_last_error();
    CHECK_MADE(xm_zeros(host_pool(), XM_F32, XM_SHAPE(4)));
    CHECK_EQUAL(xm_last_status(), XM_ERR_SHAPE);
    CHECK(strstr(message, "-7"));
    CHECK_TEXT(xm_last_error(), message);
}

static void start_clean_and_fail(size_t index, void *context) {
    (void)index;
    (void)context;
    CHECK_EQUAL(xm_last_status(), XM_OK);
    CHECK_TEXT(xm_last_error(), "");
    CHECK_FAILS(xm_sync(-5), XM_ERR_DEVICE, "xm_sync", "-5");
}

TEST(each_thread_has_its_own_latest_failure) {
    CHECK_NULL(make_negative_shape(), XM_ERR_SHAPE);
    run_threads(2, start_clean_and_fail, NULL);
    CHECK_EQUAL(xm_last_status(), XM_ERR_SHAPE);
    CHECK(strstr(xm_last_error(), "-7"));
}

static void pass_null_first(size_t index, void *context) {
    (void)index;
    (void)context;
    CHECK_NULL(xm_clone(NULL), XM_ERR_ARGUMENT, "xm_clone", "NULL");
}

TEST(null_without_an_earlier_failure_is_a_bad_argument) {
    run_threads(1, pass_null_first, NULL);
}

TEST(a_chain_of_calls_is_checked_once_at_its_end) {
    float values[4];
    XTensor *chain = xm_contiguous(xm_transpose(xm_slice(make_negative_shape(), 0, 0, 2, 1), 0, 1));
    CHECK_FAILS(xm_read(chain, values, sizeof values), XM_ERR_SHAPE, "xm_zeros", "-7");
}

#define CHECK_CARRIES(call) CHECK_FAILS(call, XM_ERR_SHAPE, "xm_zeros", "-7")
#define CHECK_CARRIES_NULL(call) CHECK_NULL(call, XM_ERR_SHAPE, "xm_zeros", "-7")

TEST(a_null_pool_or_stream_carries_the_earlier_cause) {
    XTensor *tensor = xm_zeros(host_pool(), XM_F32, XM_SHAPE(4));
    float value = 1;
    CHECK_CARRIES_NULL(make_negative_shape());

    CHECK_CARRIES(xm_pool_free(NULL));
    CHECK_CARRIES(xm_pool_trim(NULL));
    CHECK_CARRIES(xm_free(NULL, &value));
    CHECK_CARRIES_NULL(xm_pool_stat(NULL, XM_LIVE_BYTES));
    CHECK_CARRIES_NULL(xm_alloc(NULL, 8));
    CHECK_CARRIES_NULL(xm_empty(NULL, XM_F32, XM_SCALAR));
    CHECK_CARRIES_NULL(xm_zeros(NULL, XM_F32, XM_SCALAR));
    CHECK_CARRIES_NULL(xm_from_host(NULL, XM_F32, XM_SCALAR, &value));
    CHECK_CARRIES_NULL(xm_sparse(NULL, XM_F32, XM_SHAPE(4), 1, &(int64_t){0}, &value));
    CHECK_CARRIES(xm_flush(&tensor, 1, NULL));
    CHECK_CARRIES(xm_prefetch(&tensor, 1, NULL));
    CHECK_CARRIES(xm_mirror(&tensor, 1, NULL));
    CHECK_CARRIES(xm_stream_free(NULL));
    CHECK_CARRIES(xm_stream_set_current(NULL));
    CHECK_CARRIES(xm_stream_sync(NULL));
    CHECK_CARRIES(xm_stream_call(NULL, NULL, NULL));
}

TEST(a_null_tensor_carries_the_earlier_cause) {
    float value = 1;
    CHECK_CARRIES_NULL(make_negative_shape());

    CHECK_CARRIES(xm_read(NULL, &value, sizeof value));
    CHECK_CARRIES(xm_write(NULL, &value, sizeof value));
    CHECK_CARRIES(xm_unlock(NULL));
    CHECK_CARRIES_NULL(xm_lock(NULL, XM_READ));
    CHECK_CARRIES_NULL(xm_clone(NULL));
    CHECK_CARRIES_NULL(xm_slice(NULL, 0, 0, 1, 1));
    CHECK_CARRIES_NULL(xm_transpose(NULL, 0, 1));
    CHECK_CARRIES_NULL(xm_permute(NULL, 1, (int[]){0}));
    CHECK_CARRIES_NULL(xm_reshape(NULL, XM_SCALAR));
    CHECK_CARRIES_NULL(xm_expand(NULL, XM_SCALAR));
    CHECK_CARRIES_NULL(xm_contiguous(NULL));
    CHECK_CARRIES_NULL(xm_to_dense(NULL));
    CHECK_CARRIES_NULL(xm_to_sparse(NULL));
    CHECK_CARRIES_NULL(xm_keep(NULL));
    CHECK_CARRIES_NULL(xm_detach(NULL));
    CHECK_CARRIES_NULL(xm_mirror_address(NULL));
}

TEST(a_null_in_a_list_carries_the_earlier_cause_and_nothing_moves) {
    Sample sample = sample_new(host_pool(), 100);
    List others = samples_new(host_pool(), 2, 100, 100);
    XTensor *holed[] = {sample.tensor, NULL};
    CHECK_CARRIES_NULL(make_negative_shape());

    CHECK_CARRIES(xm_flush(holed, 2, test_pool()));
    CHECK_CARRIES(xm_prefetch(holed, 2, test_pool()));
    CHECK_CARRIES(xm_mirror(holed, 2, test_pool()));
    CHECK_CARRIES(xm_unmirror(holed, 2));
    CHECK_CARRIES(xm_copy_many(holed, others.tensors, 2));
    CHECK_CARRIES(xm_copy_many(others.tensors, holed, 2));
    CHECK_CARRIES_NULL(xm_pack(holed, 2));

    CHECK_EQUAL(live_bytes(test_pool()), 0);
    CHECK_SAMPLE(sample);
    CHECK_LIST(others, host_pool());
}

TEST(questions_about_null_have_fixed_answers) {
    CHECK_EQUAL(xm_dev_id(NULL), XM_NO_DEVICE);
    CHECK_EQUAL(xm_pool_dev_id(NULL), XM_NO_DEVICE);
    CHECK(xm_pool_of(NULL) == NULL);
    CHECK_EQUAL(xm_dtype(NULL), 0);
    CHECK_EQUAL(xm_shape(NULL).rank, -1);
    CHECK_EQUAL(xm_element_count(NULL), 0);
    CHECK_EQUAL(xm_stored_count(NULL), 0);
    CHECK(!xm_is_sparse(NULL));
    xm_release(NULL);
}

TEST(statuses_are_named_as_they_are_spelled) {
#define CHECK_NAME(status) CHECK_TEXT(xm_status_name(status), #status)
    CHECK_NAME(XM_OK);
    CHECK_NAME(XM_ERR_ARGUMENT);
    CHECK_NAME(XM_ERR_SHAPE);
    CHECK_NAME(XM_ERR_NO_MEMORY);
    CHECK_NAME(XM_ERR_DEVICE);
    CHECK_NAME(XM_ERR_IN_USE);
    CHECK_NAME(XM_ERR_FILE);
    CHECK_NAME(XM_ERR_NUMERIC);
    CHECK_NAME(XM_ERR_UNSUPPORTED);
    CHECK_NAME(XM_ERR_STOPPED);
    CHECK_TEXT(xm_status_name((XStatus)(XM_ERR_STOPPED + 1)), "unknown status");
    CHECK_TEXT(xm_status_name((XStatus)-1), "unknown status");
}
