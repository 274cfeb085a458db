#include "measure/timeline.h"

#include <math.h>

#include "base/arith.h"

static const double first_step_s = 0.05;

static uint64_t step_of(const sm_timeline *timeline, double at_s)
{
    return sm_from_real(at_s / first_step_s) >> timeline->halvings;
}

/* Returns false when the point needs a place of its own and there is none. */
static bool place(sm_timeline *timeline, sm_point point)
{
    sm_point *last = timeline->count ? &timeline->points[timeline->count - 1] : NULL;
    if (last && step_of(timeline, last->at_s) == step_of(timeline, point.at_s)) {
        *last = (sm_point){point.at_s, sm_max(last->rss_bytes, point.rss_bytes),
                           sm_max(last->pss_bytes, point.pss_bytes), sm_max(last->device_bytes, point.device_bytes)};
        return true;
    }
    if (timeline->count == SM_TIMELINE_POINTS)
        return false;
    timeline->points[timeline->count++] = point;
    return true;
}

void sm_timeline_add(sm_timeline *timeline, sm_point point)
{
    while (!place(timeline, point)) {
        timeline->halvings++;
        timeline->count = 0;
        for (size_t i = 0; i < SM_TIMELINE_POINTS; i++)
            (void)place(timeline, timeline->points[i]);
    }
}

void sm_timeline_write(const sm_timeline *timeline, bool with_device, sm_json *json)
{
    json_object *columns = sm_json_add_object(json, json->root, "timeline");
    json_object *times = sm_json_add_array(json, columns, "t_s");
    json_object *rss = sm_json_add_array(json, columns, "rss_bytes");
    json_object *pss = sm_json_add_array(json, columns, "pss_bytes");
    json_object *device = with_device ? sm_json_add_array(json, columns, "device_bytes") : NULL;
    if (!with_device)
        sm_json_add_null(json, columns, "device_bytes");
    for (size_t i = 0; i < timeline->count; i++) {
        const sm_point *point = &timeline->points[i];
        sm_json_add_real(json, times, NULL, round(point->at_s * 1000) / 1000);
        sm_json_add_u64(json, rss, NULL, point->rss_bytes);
        sm_json_add_u64(json, pss, NULL, point->pss_bytes);
        if (with_device)
            sm_json_add_u64(json, device, NULL, point->device_bytes);
    }
}
