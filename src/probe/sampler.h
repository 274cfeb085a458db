/*
 * The memory of a process tree over time.
 *
 * RSS is a counter that the kernel keeps, and is read often. PSS needs a walk over every page table (13 ms a GiB), so
 * it is read as often as its share of a core allows, and follows each process's anonymous memory between two readings.
 */
#ifndef SM_PROBE_SAMPLER_H
#define SM_PROBE_SAMPLER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#include "servemem/core.h"

typedef struct sm_sampler sm_sampler;

typedef struct {
    uint64_t rss_bytes;         /* summed, so a page that several processes map counts for each */
    uint64_t pss_bytes;         /* summed, so such a page counts once */
    uint64_t largest_rss_bytes; /* the most that any one process has held */
    size_t processes;
} sm_memory_sample;

/* Watches the processes below `root`, which is a subreaper. */
sm_status sm_sampler_new(pid_t root, sm_sampler **out, sm_error *error);
void sm_sampler_free(sm_sampler *sampler);

/* When, on sm_now_s, the next sample is due. */
double sm_sampler_due_s(const sm_sampler *sampler);

/* With `exact`, PSS is read whatever it costs. */
sm_status sm_sampler_sample(sm_sampler *sampler, bool exact, sm_memory_sample *sample, sm_error *error);

/* The highest value of each field so far. */
sm_memory_sample sm_sampler_peak(const sm_sampler *sampler);

/* The processes of the last sample, by rising id; 0 past the last. */
pid_t sm_sampler_process(const sm_sampler *sampler, size_t index);

#endif
