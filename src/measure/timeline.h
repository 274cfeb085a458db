/* Memory over time, in a fixed number of points however long a run takes. */
#ifndef SM_MEASURE_TIMELINE_H
#define SM_MEASURE_TIMELINE_H

#include "base/json.h"

enum { SM_TIMELINE_POINTS = 400 };

typedef struct {
    double at_s;
    uint64_t rss_bytes, pss_bytes, device_bytes;
} sm_point;

/* Start with {0}. Each point holds the highest values of its step, so that no peak is thinned away. */
typedef struct {
    sm_point points[SM_TIMELINE_POINTS];
    size_t count;
    unsigned halvings;
} sm_timeline;

void sm_timeline_add(sm_timeline *timeline, sm_point point);
void sm_timeline_write(const sm_timeline *timeline, bool with_device, sm_json *json);

#endif
