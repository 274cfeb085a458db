#include "measure/output.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"

static bool holds_records(int descriptor)
{
    char start[64] = "";
    size_t mark_bytes = 0;
    ssize_t got = pread(descriptor, start, sizeof start - 1, 0);
    if (got <= 0)
        return true;
    if (sm_text_encoding(start, (size_t)got, &mark_bytes) != SM_UTF8)
        return false;
    const char *first = sm_trim(start + mark_bytes);
    return !*first || *first == '{';
}

sm_status sm_output_open(const char *path, int *descriptor, sm_error *error)
{
    int file = open(path, O_RDWR | O_APPEND | O_CREAT | O_CLOEXEC, 0666);
    if (file < 0)
        return sm_fail_errno(error, "cannot append to %s", path);
    if (!holds_records(file)) {
        (void)close(file);
        return sm_fail(error, SM_ERROR_USAGE, "%s holds something else than records in UTF-8; name another --output",
                       path);
    }
    *descriptor = file;
    return SM_OK;
}

sm_status sm_output_append(int descriptor, const char *path, const sm_doc *run, sm_error *error)
{
    (void)flock(descriptor, LOCK_EX);
    struct stat before = {0};
    char last = '\n';
    sm_buf line = {0};
    bool is_file = fstat(descriptor, &before) == 0 && S_ISREG(before.st_mode);
    if (is_file && before.st_size > 0 && pread(descriptor, &last, 1, before.st_size - 1) == 1 && last != '\n')
        sm_buf_putc(&line, '\n');
    sm_json_write(&line, sm_json_of(run), SM_DOC_COMPACT);
    sm_buf_putc(&line, '\n');

    sm_status status = line.failed ? sm_fail_memory(error) : SM_OK;
    if (status == SM_OK && !sm_write_all(descriptor, line.data, line.size)) {
        status = sm_fail_errno(error, "cannot append to %s", path);
        if (is_file && ftruncate(descriptor, before.st_size) != 0)
            sm_error_prefix(error, "half a record is left at the end");
    }
    (void)flock(descriptor, LOCK_UN);
    sm_buf_free(&line);
    return status;
}
