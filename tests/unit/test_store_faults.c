/* The Nth allocation fails, or the Nth write, for every N; ours and SQLite's alike. Calls may fail and blocks may miss,
 * but no byte is wrong, the limit holds, and the folder works afterwards.
 * With SERVEMEM_TEST_REMOTE, the address of a Valkey, the stores have that tier too. */
/* wrap: writev write rename */
#include <errno.h>
#include <setjmp.h>
#include <sqlite3.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stddef.h>
#include <sys/uio.h>
#include <unistd.h>

#include <cmocka.h>

#include "support/failing_alloc.h"
#include "support/store_blocks.h"

/* Room for some ten blocks, so that two chains cause evictions. */
enum { LIMIT_BYTES = 160 << 10 };

static atomic_long writes_left;
static atomic_bool disk_stays_full;
static atomic_long sqlite_allocations_left;
static sqlite3_mem_methods sqlite_memory;

static bool write_fails(void)
{
    long left = atomic_load(&writes_left);
    if (left <= 0 || (!(left == 1 && disk_stays_full) && atomic_fetch_sub(&writes_left, 1) != 1))
        return false;
    errno = disk_stays_full ? ENOSPC : EIO;
    return true;
}

ssize_t __real_writev(int file, const struct iovec *parts, int count);
ssize_t __wrap_writev(int file, const struct iovec *parts, int count);
ssize_t __real_write(int file, const void *bytes, size_t size);
ssize_t __wrap_write(int file, const void *bytes, size_t size);
int __real_rename(const char *from, const char *to);
int __wrap_rename(const char *from, const char *to);

/* One segment a call, so that a failure can come in the middle of a file. */
ssize_t __wrap_writev(int file, const struct iovec *parts, int count)
{
    return write_fails() ? -1 : __real_writev(file, parts, count > 0);
}

ssize_t __wrap_write(int file, const void *bytes, size_t size)
{
    return write_fails() ? -1 : __real_write(file, bytes, size);
}

int __wrap_rename(const char *from, const char *to)
{
    return write_fails() ? -1 : __real_rename(from, to);
}

static ssize_t sqlite_write(int file, const void *bytes, size_t size, off_t at)
{
    return write_fails() ? -1 : pwrite(file, bytes, size, at);
}

static bool sqlite_allocation_fails(void)
{
    return atomic_load(&sqlite_allocations_left) > 0 && atomic_fetch_sub(&sqlite_allocations_left, 1) == 1;
}

static void *sqlite_malloc(int size)
{
    return sqlite_allocation_fails() ? NULL : sqlite_memory.xMalloc(size);
}

static void *sqlite_realloc(void *old, int size)
{
    return sqlite_allocation_fails() ? NULL : sqlite_memory.xRealloc(old, size);
}

static void route_sqlite_through_faults(void)
{
    sqlite3_config(SQLITE_CONFIG_GETMALLOC, &sqlite_memory);
    sqlite3_mem_methods failing = sqlite_memory;
    failing.xMalloc = sqlite_malloc;
    failing.xRealloc = sqlite_realloc;
    sqlite3_config(SQLITE_CONFIG_MALLOC, &failing);
    sqlite3_vfs *files = sqlite3_vfs_find("unix");
    files->xSetSystemCall(files, "pwrite", (sqlite3_syscall_ptr)sqlite_write);
    files->xSetSystemCall(files, "pwrite64", (sqlite3_syscall_ptr)sqlite_write);
}

typedef struct outcome {
    int hits, failures;
} outcome;

static bool went_well(outcome *seen, sm_status status, const sm_error *error)
{
    if (status != SM_OK) {
        assert_int_equal(error->status, status);
        assert_true(*error->message);
        seen->failures++;
    }
    return status == SM_OK;
}

static void run_job(sm_store *store, bool saving, uint32_t number, outcome *seen)
{
    static test_chain chain;
    sm_store_job *job;
    sm_error error;
    make_chain(&chain, number, saving);
    if (!went_well(seen, (saving ? sm_store_save : sm_store_load)(store, &chain.batch, &job, &error), &error))
        return;
    int hits = checked_hits(&chain, sm_store_job_results(job));
    assert_true(hits >= 0);
    seen->hits += saving ? 0 : hits;
    sm_store_job_free(job);
    went_well(seen, sm_store_flush(store, &error), &error);
}

static void put_and_get(sm_store *store, uint32_t number, outcome *seen)
{
    uint8_t block[BLOCK_BYTES];
    test_key key = key_of(number);
    sm_error error;
    void *bytes = NULL;
    size_t size;
    write_content(number, block);
    went_well(seen, sm_store_put(store, key.bytes, NULL, block, sizeof block, &error), &error);
    went_well(seen, sm_store_flush(store, &error), &error);
    went_well(seen, sm_store_lookup(store, key.bytes, 1, 0, block, &error), &error);
    if (went_well(seen, sm_store_get(store, key.bytes, &bytes, &size, &error), &error) && bytes) {
        assert_true(is_content(number, bytes, size));
        seen->hits++;
    }
    sm_free(bytes);
}

static outcome live_a_life(const char *path)
{
    sm_store_options options = {.struct_bytes = sizeof options,
                                .path = path,
                                .remote = getenv("SERVEMEM_TEST_REMOTE"),
                                .disk_bytes = LIMIT_BYTES,
                                .ram_bytes = 3 * BLOCK_BYTES,
                                .threads = 1,
                                .timeout_ms = 60000,
                                .compress = true};
    outcome seen = {0};
    sm_error error;
    sm_store *store;
    if (!went_well(&seen, sm_store_open(&options, &store, &error), &error))
        return seen;
    run_job(store, true, 0, &seen);
    run_job(store, true, CHAIN_BLOCKS, &seen);
    run_job(store, false, CHAIN_BLOCKS, &seen);
    run_job(store, false, 0, &seen);
    put_and_get(store, 100, &seen);
    sm_doc *reports[3] = {NULL};
    went_well(&seen, sm_store_counters(store, &reports[0], &error), &error);
    sm_store_close(store);
    went_well(&seen, sm_store_verify(path, &reports[1], &error), &error);
    went_well(&seen, sm_store_gc(path, 0, &reports[2], &error), &error);
    for (size_t i = 0; i < 3; i++) {
        assert_int_equal(sm_doc_u64(reports[i], "damaged"), 0);
        assert_true(sm_doc_u64(reports[i], "used_bytes") <= LIMIT_BYTES);
        sm_doc_free(reports[i]);
    }
    return seen;
}

/* `disarm` says whether the fault was reached. */
static void fail_each(void (*arm)(long), bool (*disarm)(void), long stride)
{
    long failures = 0;
    bool reached = true;
    for (long nth = 1; reached; nth += stride) {
        char path[] = "/tmp/servemem-test-XXXXXX";
        assert_non_null(mkdtemp(path));
        arm(nth);
        outcome faulty = live_a_life(path);
        reached = disarm();
        failures += faulty.failures;
        outcome after = live_a_life(path);
        assert_true(!after.failures && after.hits > CHAIN_BLOCKS);
        sm_doc *report;
        assert_int_equal(sm_store_verify(path, &report, NULL), SM_OK);
        assert_true(sm_doc_bool(report, "clean") && sm_doc_u64(report, "evictions"));
        sm_doc_free(report);
        remove_tree(path);
    }
    assert_true(failures > 20);
}

static void arm_writes(long nth)
{
    atomic_store(&writes_left, nth);
}

static bool disarm_writes(void)
{
    return atomic_exchange(&writes_left, 0) <= disk_stays_full;
}

static void arm_sqlite(long nth)
{
    atomic_store(&sqlite_allocations_left, nth);
}

static bool disarm_sqlite(void)
{
    return atomic_exchange(&sqlite_allocations_left, 0) <= 0;
}

static void each_allocation_fails(void **state)
{
    (void)state;
    fail_each(failing_alloc_arm, failing_alloc_disarm, 1);
}

/* It makes thousands, most of them in parsing. */
static void allocations_of_sqlite_fail(void **state)
{
    (void)state;
    fail_each(arm_sqlite, disarm_sqlite, 23);
}

static void each_write_fails(void **state)
{
    (void)state;
    fail_each(arm_writes, disarm_writes, 1);
}

static void the_disk_fills_at_each_write(void **state)
{
    (void)state;
    disk_stays_full = true;
    fail_each(arm_writes, disarm_writes, 1);
}

int main(void)
{
    route_sqlite_through_faults();
    if (getenv("SERVEMEM_TEST_REMOTE"))
        cmocka_set_test_filter("each_allocation_fails"); /* the other faults are the disk's */
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_allocation_fails),
        cmocka_unit_test(allocations_of_sqlite_fail),
        cmocka_unit_test(each_write_fails),
        cmocka_unit_test(the_disk_fills_at_each_write),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
