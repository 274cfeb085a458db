/* Uses a store at random until it is killed, and ends only on wrong bytes or a failed call. About one write in
 * WRITES_PER_ERROR fails, the index's as well as the blocks'; with 0, none does. It prints '.' after every few calls,
 * 'h' for each call that hit and 'e' for each write that it failed. usage: program_churn FOLDER SEED BLOCKS
 * WRITES_PER_ERROR */
#include <errno.h>
#include <signal.h>
#include <sqlite3.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "support/store_blocks.h"

enum { CALLS_PER_REPORT = 8 };

static uint32_t writes_per_error;
static uint64_t writer_random;

static void report(char sign)
{
    if (write(STDOUT_FILENO, &sign, 1) != 1)
        _exit(3);
}

static bool write_fails(void)
{
    if (!writes_per_error || next_random(&writer_random) % writes_per_error)
        return false;
    report('e');
    errno = next_random(&writer_random) % 2 ? ENOSPC : EIO;
    return true;
}

/* The static library finds this in place of the C library's. It writes a part, so that a kill can come in between. */
ssize_t writev(int file, const struct iovec *parts, int count) /* NOLINT(readability-inconsistent-*) */
{
    return write_fails() ? -1 : syscall(SYS_writev, file, parts, count > 0);
}

static ssize_t sqlite_write(int file, const void *bytes, size_t size, off_t at)
{
    return write_fails() ? -1 : pwrite(file, bytes, size, at);
}

int main(int argc, char **argv)
{
    if (argc != 5)
        return 2;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    uint64_t random = strtoull(argv[2], NULL, 10);
    uint32_t blocks = (uint32_t)strtoul(argv[3], NULL, 10);
    writes_per_error = (uint32_t)strtoul(argv[4], NULL, 10);
    writer_random = ~random;
    sqlite3_vfs *files = sqlite3_vfs_find("unix");
    files->xSetSystemCall(files, "pwrite", (sqlite3_syscall_ptr)sqlite_write);
    files->xSetSystemCall(files, "pwrite64", (sqlite3_syscall_ptr)sqlite_write);

    sm_store_options options = {.struct_bytes = sizeof options,
                                .path = argv[1],
                                .ram_bytes = random % 3 ? 0 : 10 * BLOCK_BYTES,
                                .threads = 2,
                                .compress = random % 2};
    sm_store *store;
    sm_error error;
    if (sm_store_open(&options, &store, &error) != SM_OK) {
        fprintf(stderr, "%s\n", error.message);
        return 1;
    }
    static test_chain chain;
    for (unsigned calls = 1;; calls++) {
        int hits = use_at_random(store, &random, blocks, &chain);
        if (hits < 0) {
            fputs("wrong bytes, or a call failed\n", stderr);
            _exit(1);
        }
        if (hits)
            report('h');
        if (calls % CALLS_PER_REPORT == 0)
            report('.');
    }
}
