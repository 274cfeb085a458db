#include "probe/sampler.h"

#include <linux/kcmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/arith.h"
#include "base/buf.h"
#include "probe/pace.h"
#include "probe/procfs.h"

static const sm_pace rss_pace = {.share = 0.006, .least_gap_s = 0.02};
static const sm_pace pss_pace = {.share = 0.004, .least_gap_s = 0.1};

typedef struct {
    pid_t pid;
    bool only_forked;
    bool counted; /* it was seen before, or runs a program of its own */
    uint64_t rss_bytes;
    uint64_t high_water_bytes;
    uint64_t anonymous_bytes;
    uint64_t read_pss_bytes;       /* the last reading of PSS */
    uint64_t read_anonymous_bytes; /* and the anonymous memory at that time */
} process;

typedef struct {
    process *items; /* by rising id */
    size_t count;
    size_t capacity;
} process_list;

/* A process never enters or leaves the tree, so the strangers are remembered too, and each is looked up once. */
typedef struct {
    process_list members;
    process_list strangers;
} census;

struct sm_sampler {
    pid_t root;
    uint64_t root_ticks;
    census now;
    census before;
    bool out_of_memory;
    sm_pace rss_pace;
    sm_pace pss_pace;
    sm_memory_sample peak;
};

sm_status sm_sampler_new(pid_t root, sm_sampler **out, sm_error *error)
{
    sm_proc_stat stat = {0};
    (void)sm_proc_read_stat(root, &stat);
    *out = malloc(sizeof **out);
    if (!*out)
        return sm_fail_memory(error);
    **out = (sm_sampler){.root = root, .root_ticks = stat.start_ticks, .rss_pace = rss_pace, .pss_pace = pss_pace};
    return SM_OK;
}

void sm_sampler_free(sm_sampler *sampler)
{
    if (!sampler)
        return;
    free(sampler->now.members.items);
    free(sampler->now.strangers.items);
    free(sampler->before.members.items);
    free(sampler->before.strangers.items);
    free(sampler);
}

static int compare_ids(const void *left, const void *right)
{
    return ((const process *)left)->pid - ((const process *)right)->pid;
}

static const process *find(const process_list *list, pid_t pid)
{
    process key = {.pid = pid};
    return list->count ? bsearch(&key, list->items, list->count, sizeof key, compare_ids) : NULL;
}

static bool append(process_list *list, const process *item)
{
    process *items = sm_grow(list->items, &list->capacity, list->count + 1, sizeof *items);
    if (!items)
        return false;
    list->items = items;
    list->items[list->count++] = *item;
    return true;
}

static void sort_process(int pid, void *context)
{
    sm_sampler *sampler = context;
    const process *known = find(&sampler->before.members, pid);
    bool member =
        known || (!find(&sampler->before.strangers, pid) && sm_proc_descends(pid, sampler->root, sampler->root_ticks));
    process item = known ? *known : (process){.pid = pid, .only_forked = true};
    item.counted = known != NULL;
    if (!append(member ? &sampler->now.members : &sampler->now.strangers, &item))
        sampler->out_of_memory = true;
}

/*
 * Between fork and exec a child shows all of its parent's memory, which would double the sum each time an engine runs a
 * compiler. So a forked child counts from its second sample, and never while it borrows its parent's memory (vfork).
 */
static void follow_exec(process *member)
{
    sm_proc_stat stat = {0};
    if (!sm_proc_read_stat(member->pid, &stat)) {
        member->counted = false;
    } else if (!stat.only_forked) {
        *member = (process){.pid = member->pid, .counted = true};
    } else if (member->counted) {
        member->counted = syscall(SYS_kcmp, member->pid, stat.parent, KCMP_VM, 0, 0) != 0;
    }
}

static void read_counters(process *member)
{
    if (member->only_forked)
        follow_exec(member);
    char text[8192] = "";
    if (member->counted)
        (void)sm_proc_read(member->pid, "status", text, sizeof text);
    bool inherited = member->only_forked && member->rss_bytes == 0;
    member->rss_bytes = sm_proc_field_bytes(text, "\nVmRSS:");
    member->high_water_bytes = sm_max(sm_proc_field_bytes(text, "\nVmHWM:"), member->rss_bytes);
    member->anonymous_bytes = sm_proc_field_bytes(text, "\nRssAnon:");
    if (inherited) /* the parent's last reading of PSS already holds these pages */
        member->read_anonymous_bytes = member->anonymous_bytes;
}

/* smaps_rollup came with Linux 4.14, and gVisor lacks it; smaps has the same lines for each mapping. */
static void read_pss(process *member)
{
    int descriptor = sm_proc_open(member->pid, "smaps_rollup");
    if (descriptor < 0)
        descriptor = sm_proc_open(member->pid, "smaps");
    FILE *file = descriptor >= 0 ? fdopen(descriptor, "r") : NULL;
    if (!file) {
        if (descriptor >= 0)
            (void)close(descriptor);
        return;
    }
    char line[512] = "\n";
    uint64_t pss_bytes = 0;
    uint64_t anonymous_bytes = 0;
    while (fgets(line + 1, sizeof line - 1, file)) {
        pss_bytes += sm_proc_field_bytes(line, "\nPss:");
        anonymous_bytes += sm_proc_field_bytes(line, "\nAnonymous:");
    }
    (void)fclose(file);
    member->read_pss_bytes = pss_bytes;
    member->read_anonymous_bytes = anonymous_bytes;
}

static uint64_t estimate_pss(const process *member)
{
    uint64_t followed = sm_sub(member->read_pss_bytes + member->anonymous_bytes, member->read_anonymous_bytes);
    return sm_min(member->rss_bytes, followed);
}

/*
 * A high-water mark that has risen shows a spike between two samples. The other processes are taken at the lower of
 * their two readings, since memory that one of them freed may be what the spike used.
 */
static uint64_t rss_between_samples(const sm_sampler *sampler)
{
    uint64_t steady_bytes = 0;
    uint64_t spike_bytes = 0;
    for (size_t i = 0; i < sampler->now.members.count; i++) {
        const process *member = &sampler->now.members.items[i];
        const process *earlier = find(&sampler->before.members, member->pid);
        uint64_t low_bytes = earlier ? sm_min(earlier->rss_bytes, member->rss_bytes) : 0;
        steady_bytes += low_bytes;
        if (!earlier || member->high_water_bytes > earlier->high_water_bytes)
            spike_bytes = sm_max(spike_bytes, member->high_water_bytes - low_bytes);
    }
    return steady_bytes + spike_bytes;
}

static sm_memory_sample add_up(const process_list *members)
{
    sm_memory_sample sample = {0};
    for (size_t i = 0; i < members->count; i++) {
        const process *member = &members->items[i];
        sample.rss_bytes += member->rss_bytes;
        sample.pss_bytes += estimate_pss(member);
        sample.largest_rss_bytes = sm_max(sample.largest_rss_bytes, member->high_water_bytes);
        sample.processes += member->rss_bytes > 0;
    }
    return sample;
}

static void take_census(sm_sampler *sampler)
{
    census spare = sampler->before;
    sampler->before = sampler->now;
    sampler->now = spare;
    sampler->now.members.count = sampler->now.strangers.count = 0;
    sm_proc_each_process(sort_process, sampler);
    for (size_t i = 0; i < sampler->now.members.count; i++)
        read_counters(&sampler->now.members.items[i]);
}

sm_status sm_sampler_sample(sm_sampler *sampler, bool exact, sm_memory_sample *sample, sm_error *error)
{
    (void)sm_pace_begin(&sampler->rss_pace, true);
    take_census(sampler);
    sm_pace_end(&sampler->rss_pace);
    if (sampler->out_of_memory)
        return sm_fail_memory(error);

    process_list *members = &sampler->now.members;
    if (sm_pace_begin(&sampler->pss_pace, exact)) {
        for (size_t i = 0; i < members->count; i++)
            if (members->items[i].counted)
                read_pss(&members->items[i]);
        sm_pace_end(&sampler->pss_pace);
    }
    *sample = add_up(members);

    sm_memory_sample *peak = &sampler->peak;
    peak->rss_bytes = sm_max(peak->rss_bytes, sm_max(sample->rss_bytes, rss_between_samples(sampler)));
    peak->pss_bytes = sm_max(peak->pss_bytes, sample->pss_bytes);
    peak->largest_rss_bytes = sm_max(peak->largest_rss_bytes, sample->largest_rss_bytes);
    peak->processes = (size_t)sm_max(peak->processes, sample->processes);
    return SM_OK;
}

double sm_sampler_due_s(const sm_sampler *sampler)
{
    return sampler->rss_pace.due_s;
}

sm_memory_sample sm_sampler_peak(const sm_sampler *sampler)
{
    return sampler->peak;
}

pid_t sm_sampler_process(const sm_sampler *sampler, size_t index)
{
    return index < sampler->now.members.count ? sampler->now.members.items[index].pid : 0;
}
