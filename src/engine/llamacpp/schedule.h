/* Which device runs each step, and what must be copied between devices for that. */
#ifndef SM_ENGINE_LLAMACPP_SCHEDULE_H
#define SM_ENGINE_LLAMACPP_SCHEDULE_H

#include "engine/llamacpp/graph.h"

typedef struct lc_scheduling {
    bool fetch_weights; /* the first GPU takes over large batches from the host */
    bool pipelined;     /* several micro-batches are in flight, each with its own inputs */
} lc_scheduling;

/* Gives every node a device, and adds the copies to the graph's steps and leaves. */
void lc_schedule(lc_graph *graph, lc_scheduling how);

#endif
