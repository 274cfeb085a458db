/* The size of each device's compute buffer, by replaying the allocator over a scheduled graph. */
#ifndef SM_ENGINE_LLAMACPP_ALLOCATE_H
#define SM_ENGINE_LLAMACPP_ALLOCATE_H

#include "engine/llamacpp/graph.h"

/* Rounds up to the alignment of the device's buffers. */
uint64_t lc_aligned(uint64_t bytes, int device);

/* False when memory ran out, here or while the graph was made. */
bool lc_allocate(lc_graph *graph, uint64_t bytes[LC_DEVICES]);

#endif
