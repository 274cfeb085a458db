#include "probe/pace.h"

#include <time.h>

static double thread_cpu_seconds(void)
{
    struct timespec now = {0};
    (void)clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

bool sm_pace_begin(sm_pace *pace, bool forced)
{
    if (!forced && sm_now_s() < pace->due_s)
        return false;
    pace->began_cpu_s = thread_cpu_seconds();
    return true;
}

void sm_pace_end(sm_pace *pace)
{
    double gap_s = (thread_cpu_seconds() - pace->began_cpu_s) / pace->share;
    pace->due_s = sm_now_s() + (gap_s > pace->least_gap_s ? gap_s : pace->least_gap_s);
}
