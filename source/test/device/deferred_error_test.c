/* Errors that a GPU finds after the call has returned. */
#include "test/sim/sim.h"
#include "test/support/folder.h"
#include "test/support/sample.h"

SUITE("device/deferred_error", ON_DEVICES);

/* Returns a vector of three elements, to which an assignment at `index` is queued. */
static XTensor *assign_at(int32_t index) {
    XTensor *row = counting_tensor(test_pool(), XM_SHAPE(3));
    XTensor *indices = xm_from_host(test_pool(), XM_I32, XM_SHAPE(1), &index);
    queue_slow_work();
    CHECK_OK(xm_assign_at(row, 0, indices, indices));
    return row;
}

TEST(each_of_the_users_waits_reports_an_error_once) {
    int32_t values[3] = {0};
    CHECK_FAILS(xm_read(assign_at(11), values, sizeof values), XM_ERR_ARGUMENT, "xm_read",
                "earlier xm_assign_at", "on gpu", "is 11");
    CHECK_BYTES(values, ((int32_t[]){0, 1, 2}), sizeof values);
    assign_at(12);
    CHECK_FAILS(xm_sync(test_device()), XM_ERR_ARGUMENT, "xm_sync", "is 12");
    assign_at(13);
    CHECK_FAILS(xm_sync(XM_CPU), XM_ERR_ARGUMENT, "is 13");

    XStream *stream = extra_stream();
    CHECK_OK(xm_stream_set_current(stream));
    assign_at(14);
    CHECK_FAILS(xm_stream_sync(stream), XM_ERR_ARGUMENT, "xm_stream_sync", "is 14");
    FILE *file = tmpfile();
    XStatus printed = xm_print(assign_at(15), file);
    fclose(file);
    CHECK_FAILS(printed, XM_ERR_ARGUMENT, "xm_print", "is 15");
    CHECK_I32(assign_at(-1), 0, 1, -1);
}

TEST(a_save_reports_an_error_and_keeps_the_old_file) {
    const char *path = path_of("deferred");
    CHECK_OK(xm_save_npy(path, counting_tensor(test_pool(), XM_SHAPE(2))));
    CHECK_FAILS(xm_save_npy(path, assign_at(16)), XM_ERR_ARGUMENT, "xm_save_npy", "is 16");
    CHECK_FAILS(save_one(path, "a", assign_at(17)), XM_ERR_ARGUMENT, "xm_save_safetensors", "is 17");
    CHECK_I32(xm_load_npy(path, host_pool()), 0, 1);
}

TEST(the_first_of_several_errors_is_kept) {
    assign_at(21);
    assign_at(22);
    CHECK_FAILS(xm_sync(test_device()), XM_ERR_ARGUMENT, "is 21");
    CHECK_OK(xm_sync(test_device()));
}

TEST(other_calls_go_on_and_the_error_follows_the_data_to_the_host) {
    XTensor *row = assign_at(31);
    CHECK_MADE(xm_to_sparse(row));
    CHECK_OK(flush_one(row, host_pool()));
    CHECK_OK(xm_pool_trim(test_pool()));
    CHECK_MADE(xm_lock(row, XM_READ));
    CHECK_OK(xm_unlock(row));
    int32_t values[3];
    CHECK_FAILS(xm_read(row, values, sizeof values), XM_ERR_ARGUMENT, "is 31");
}

TEST_WITH(an_error_belongs_to_its_device, ON_SIM) {
    CHECK_OK(flush_one(assign_at(41), host_pool()));
    CHECK_OK(xm_sync(peer_device()));
    CHECK_FAILS(xm_sync(test_device()), XM_ERR_ARGUMENT, "is 41");
}

TEST_WITH(a_kernel_that_checks_is_not_waited_for, ON_SIM) {
    XTensor *row = assign_at(0);
    XTensor *indices = counting_tensor(test_pool(), XM_SHAPE(3));
    size_t waits = sim_call_count(SIM_SYNC) + sim_call_count(SIM_DEVICE_SYNC);
    size_t pending = sim_pending_work();
    CHECK_OK(xm_assign_at(row, 0, indices, indices));
    CHECK_EQUAL(sim_pending_work(), pending + 1);
    CHECK_EQUAL(sim_call_count(SIM_SYNC) + sim_call_count(SIM_DEVICE_SYNC), waits);
}

TEST_WITH(errors_are_reported_where_pinning_is_refused, ON_SIM | FRESH) {
    sim_set_quirks((SimQuirks){.refuses_to_pin = true});
    CHECK_I32(assign_at(1), 0, 1, 2);
    assign_at(51);
    assign_at(52);
    CHECK_EQUAL(sim_pinned_bytes(), 0);
    CHECK_FAILS(xm_sync(test_device()), XM_ERR_ARGUMENT, "earlier xm_assign_at", "is 51");
    CHECK_I32(assign_at(-2), 0, -2, 2);
}
