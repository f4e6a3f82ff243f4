/* Containers, as trees of files that stand in for the kernel's. */
#include "base/cgroup.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/workers.h"
#include "test/support/folder.h"

SUITE("base/cgroup", ON_CPU);

static void put(const char *name, const char *text) {
    for (const char *slash = name; (slash = strchr(slash + 1, '/'));)
        mkdir(path_of("%.*s", (int)(slash - name), name), 0700);
    put_file(name, text, strlen(text));
}

static void describe_process(const char *groups, const char *mounts) {
    empty_the_folder();
    put("proc/self/cgroup", groups);
    put("proc/self/mountinfo", mounts);
}

static Cgroup read_the_tree(void) {
    cgroup_root = path_of(".");
    Cgroup limits = cgroup_read();
    cgroup_root = "";
    return limits;
}

#define DISK "21 1 8:1 / / rw,relatime shared:1 - ext4 /dev/sda1 rw\n"
#define VERSION_2 DISK "30 21 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"

TEST(each_limit_is_the_tightest_of_the_nested_groups) {
    describe_process("0::/pod/job/task\n", VERSION_2);
    put("sys/fs/cgroup/pod/memory.max", "9000\n");
    put("sys/fs/cgroup/pod/memory.current", "8500\n");
    put("sys/fs/cgroup/pod/memory.stat", "anon 8200\nfile 300\ninactive_file 200\nactive_file 100\n");
    put("sys/fs/cgroup/pod/cpu.max", "250000 100000\n");
    put("sys/fs/cgroup/pod/job/memory.max", "4000\n");
    put("sys/fs/cgroup/pod/job/memory.current", "1000\n");
    put("sys/fs/cgroup/pod/job/memory.swap.max", "0\n");
    put("sys/fs/cgroup/pod/job/cpu.max", "800000 100000\n");
    put("sys/fs/cgroup/pod/job/task/memory.max", "max\n");
    put("sys/fs/cgroup/pod/job/task/cpu.max", "max 100000\n");
    put("sys/fs/cgroup/pod/neighbour/memory.max", "1\n");
    Cgroup limits = read_the_tree();
    CHECK_EQUAL(limits.cores, 3);
    CHECK_EQUAL(limits.memory, 4000);
    CHECK_EQUAL(limits.swap, 0);
    CHECK_EQUAL(limits.free_memory, 800);
}

TEST(version_1_is_read_where_a_container_sees_only_its_own_group) {
    describe_process("5:cpuset:/other\n4:cpu,cpuacct:/docker/a\n3:memory:/docker/a/inner\n0::/\n",
                     DISK "30 21 0:26 /other /sys/cpuset ro - cgroup cgroup rw,cpuset\n"
                          "31 21 0:27 /docker/a /sys/cpu,cpuacct ro master:9 - cgroup cgroup rw,cpu,cpuacct\n"
                          "32 21 0:28 /docker/a /sys/memory ro - cgroup cgroup rw,memory\n"
                          "33 21 0:28 /docker/a/in /sys/foreign ro - cgroup cgroup rw,memory\n");
    put("sys/cpu,cpuacct/cpu.cfs_quota_us", "50000\n");
    put("sys/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
    put("sys/memory/memory.limit_in_bytes", "9223372036854771712\n");
    put("sys/memory/memory.memsw.limit_in_bytes", "7000\n");
    put("sys/memory/inner/memory.limit_in_bytes", "5000\n");
    put("sys/memory/inner/memory.usage_in_bytes", "5000\n");
    put("sys/memory/inner/memory.stat", "inactive_file 1\ntotal_inactive_file 1500\ntotal_active_file 500\n");
    put("sys/foreign/memory.limit_in_bytes", "1\n");
    Cgroup limits = read_the_tree();
    CHECK_EQUAL(limits.cores, 1);
    CHECK_EQUAL(limits.memory, 5000);
    CHECK_EQUAL(limits.memory_and_swap, 7000);
    CHECK_EQUAL(limits.free_memory, 2000);

    put("sys/cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
    CHECK_EQUAL(read_the_tree().cores, SIZE_MAX);
}

TEST(files_that_are_missing_or_garbled_set_no_limit) {
    const Cgroup none = {SIZE_MAX, SIZE_MAX, SIZE_MAX, SIZE_MAX, SIZE_MAX};
    empty_the_folder();
    Cgroup limits = read_the_tree();
    CHECK_BYTES(&limits, &none, sizeof none);

    describe_process("junk\n1:\n0::/\n", "junk\n - \n - cgroup2\n" VERSION_2);
    put("sys/fs/cgroup/memory.max", "");
    put("sys/fs/cgroup/cpu.max", "100000 0\n");
    limits = read_the_tree();
    CHECK_BYTES(&limits, &none, sizeof none);
}

TEST_WITH(pools_and_workers_are_sized_by_the_container, FRESH | BARE) {
    describe_process("0::/\n", VERSION_2);
    put("sys/fs/cgroup/memory.max", "268435456\n");
    put("sys/fs/cgroup/memory.current", "67108864\n");
    put("sys/fs/cgroup/memory.swap.max", "0\n");
    put("sys/fs/cgroup/cpu.max", "100000 100000\n");
    unsetenv("XMEM_THREADS");
    cgroup_root = path_of(".");

    XDeviceInfo info;
    CHECK_OK(xm_device_info(XM_CPU, &info));
    CHECK_EQUAL(info.total_bytes, 256 * MIB);
    CHECK_EQUAL(info.free_bytes, 192 * MIB);
    CHECK_EQUAL(workers_available(), 1);

    XMem *pool = extra_pool(XM_CPU, NULL);
    CHECK_MADE(xm_empty(pool, XM_U8, XM_SHAPE(128 * MIB)));
    CHECK_NEAR(xm_pool_pressure(pool), 0.5, 0.01);
    CHECK_NULL(xm_empty(extra_pool(XM_CPU, NULL), XM_U8, XM_SHAPE(160 * MIB)), XM_ERR_NO_MEMORY, "268435456");
    cgroup_root = "";
}
