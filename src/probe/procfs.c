#include "probe/procfs.h"

#include <dirent.h>
#include <fcntl.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    STAT_PARENT = 4, /* fields of /proc/PID/stat, numbered as in proc(5) */
    STAT_FLAGS = 9,
    STAT_START = 22,
    PF_FORKNOEXEC = 0x40,
    MAX_STEPS_UP = 4096,
};

static uint64_t read_number(const char *text)
{
    uint64_t number = 0;
    for (text += strspn(text, " \t"); *text >= '0' && *text <= '9'; text++)
        number = number * 10 + (uint64_t)(*text - '0');
    return number;
}

int sm_proc_open(pid_t pid, const char *name)
{
    char path[64] = "/proc/";
    char digits[12];
    size_t count = 0;
    for (unsigned rest = (unsigned)pid; rest > 0; rest /= 10)
        digits[count++] = (char)('0' + rest % 10);
    size_t length = strlen(path);
    while (count > 0)
        path[length++] = digits[--count];
    path[length++] = '/';
    if (strlen(name) >= sizeof path - length)
        return -1;
    memcpy(path + length, name, strlen(name) + 1);
    return open(path, O_RDONLY | O_CLOEXEC);
}

size_t sm_proc_read(pid_t pid, const char *name, char *text, size_t size)
{
    size_t length = 0;
    int file = sm_proc_open(pid, name);
    if (file >= 0) {
        ssize_t got = 0;
        while (length + 1 < size && (got = read(file, text + length, size - 1 - length)) > 0)
            length += (size_t)got;
        (void)close(file);
    }
    text[length] = '\0';
    return length;
}

bool sm_proc_read_stat(pid_t pid, sm_proc_stat *stat)
{
    char text[1024];
    (void)sm_proc_read(pid, "stat", text, sizeof text);
    const char *at = strrchr(text, ')'); /* the name before it may hold anything */
    for (int field = 3; at && (at = strchr(at + 1, ' ')) != NULL; field++) {
        if (field == STAT_PARENT)
            stat->parent = (pid_t)read_number(at);
        if (field == STAT_FLAGS)
            stat->only_forked = (read_number(at) & PF_FORKNOEXEC) != 0;
        if (field == STAT_START) {
            stat->start_ticks = read_number(at);
            return true;
        }
    }
    return false;
}

uint64_t sm_proc_field_bytes(const char *text, const char *key)
{
    uint64_t kib = 0;
    while ((text = strstr(text, key)) != NULL) {
        text += strlen(key);
        kib += read_number(text);
    }
    return kib * 1024;
}

bool sm_proc_descends(pid_t pid, pid_t ancestor, uint64_t ancestor_ticks)
{
    int retries = 3;
    pid_t at = pid;
    for (int step = 0; step < MAX_STEPS_UP; step++) {
        sm_proc_stat stat = {0};
        if (!sm_proc_read_stat(at, &stat)) {
            if (at == pid || retries-- == 0)
                return false;
            at = pid; /* a forebear ended meanwhile, and its children have a new parent */
            continue;
        }
        if (stat.parent == ancestor)
            return true;
        if (stat.parent <= 1 || stat.start_ticks < ancestor_ticks)
            return false;
        at = stat.parent;
    }
    return false;
}

void sm_proc_each_number(int folder, void (*visit)(int number, void *context), void *context)
{
    _Alignas(struct dirent64) char entries[8192];
    long got = 0;
    while ((got = syscall(SYS_getdents64, folder, entries, sizeof entries)) > 0) {
        for (long at = 0; at < got;) {
            unsigned short length = 0;
            memcpy(&length, entries + at + offsetof(struct dirent64, d_reclen), sizeof length);
            const char *name = entries + at + offsetof(struct dirent64, d_name);
            if (name[0] >= '0' && name[0] <= '9')
                visit((int)read_number(name), context);
            at += length;
        }
    }
}

void sm_proc_each_process(void (*visit)(int pid, void *context), void *context)
{
    int folder = open("/proc", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0)
        return;
    sm_proc_each_number(folder, visit, context);
    (void)close(folder);
}
