/* Spaces a repeated job so that it takes no more than a share of one core, whatever one turn of it costs. */
#ifndef SM_PROBE_PACE_H
#define SM_PROBE_PACE_H

#include <stdbool.h>

#include "base/clock.h"

static inline double sm_now_s(void)
{
    return (double)sm_clock_ns() / 1e9;
}

typedef struct {
    double share; /* of one core */
    double least_gap_s;
    double due_s; /* on sm_now_s */
    double began_cpu_s;
} sm_pace;

/* Whether a turn is due, or forced. If so, the caller does the job and then calls sm_pace_end. */
bool sm_pace_begin(sm_pace *pace, bool forced);
void sm_pace_end(sm_pace *pace);

#endif
