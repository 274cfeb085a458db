/* The rules are those of ggml_gallocr (llama.cpp b9222, ggml-alloc.c). */
#include "engine/llamacpp/allocate.h"

#include <stdlib.h>
#include <string.h>

#include "base/arith.h"

#define MAX_HOLES 256 /* the engine's own limit, which it aborts beyond */

typedef struct hole {
    uint64_t start;
    uint64_t end;
} hole;

/* Everything from `top` up is free. Holes lie below it, in order, and touch neither it nor each
 * other. */
typedef struct heap {
    hole holes[MAX_HOLES];
    size_t count;
    uint64_t top;
    uint64_t peak;
} heap;

uint64_t lc_aligned(uint64_t bytes, int device)
{
    uint64_t unit = device == LC_HOST ? 32 : 128;
    return sm_mul(sm_ceil_div(bytes, unit), unit);
}

static void drop_hole(heap *h, size_t index)
{
    h->count--;
    memmove(&h->holes[index], &h->holes[index + 1], (h->count - index) * sizeof(hole));
}

/* The smallest hole that is large enough, the highest of equals; failing that, the top. */
static uint64_t take(heap *h, uint64_t bytes)
{
    hole *best = NULL;
    for (hole *at = h->holes; at < h->holes + h->count; at++)
        if (at->end - at->start >= bytes && (!best || at->end - at->start <= best->end - best->start))
            best = at;
    if (!best) {
        uint64_t offset = h->top;
        h->top = sm_add(h->top, bytes);
        h->peak = sm_max(h->peak, h->top);
        return offset;
    }
    uint64_t offset = best->start;
    best->start += bytes;
    if (best->start == best->end)
        drop_hole(h, (size_t)(best - h->holes));
    return offset;
}

static void give_back(heap *h, hole freed)
{
    size_t at = 0;
    while (at < h->count && h->holes[at].start < freed.start)
        at++;
    if (at < h->count && h->holes[at].start == freed.end) {
        freed.end = h->holes[at].end;
        drop_hole(h, at);
    }
    if (at > 0 && h->holes[at - 1].end == freed.start) {
        freed.start = h->holes[--at].start;
        drop_hole(h, at);
    }
    if (freed.end == h->top) {
        h->top = freed.start;
    } else if (h->count < MAX_HOLES) {
        memmove(&h->holes[at + 1], &h->holes[at], (h->count++ - at) * sizeof(hole));
        h->holes[at] = freed;
    }
}

static bool overwrite_source(lc_graph *graph, lc_node *node)
{
    for (size_t i = 0; i < LC_MAX_SOURCES && node->kind == LC_ELEMENTWISE; i++) {
        lc_node *source = &graph->nodes[node->sources[i]];
        if (source->live && !source->kept && source->bytes == node->bytes && source->readers == 1 &&
            source->views == 0) {
            node->offset = source->offset;
            source->live = false;
            return true;
        }
    }
    return false;
}

static void place(lc_graph *graph, heap *heaps, lc_id id)
{
    lc_node *node = &graph->nodes[id];
    if (node->live || node->root || !node->bytes || node->kind == LC_WEIGHT || node->kind == LC_CACHE)
        return;
    if (!overwrite_source(graph, node))
        node->offset = take(&heaps[node->device], lc_aligned(node->bytes, node->device));
    node->live = true;
}

static void release(lc_graph *graph, heap *heaps, lc_node *node)
{
    if (--node->readers || node->views)
        return;
    if (node->root) {
        node = &graph->nodes[node->root];
        if (--node->views || node->readers)
            return;
    }
    if (node->live && !node->kept) {
        uint64_t end = sm_add(node->offset, lc_aligned(node->bytes, node->device));
        give_back(&heaps[node->device], (hole){node->offset, end});
        node->live = false;
    }
}

static void count_readers(lc_graph *graph)
{
    for (size_t i = 0; i < graph->steps.count; i++) {
        const lc_node *node = &graph->nodes[graph->steps.items[i]];
        if (node->root)
            graph->nodes[node->root].views++;
        for (size_t k = 0; k < LC_MAX_SOURCES && node->sources[k]; k++)
            graph->nodes[node->sources[k]].readers++;
    }
}

bool lc_allocate(lc_graph *graph, uint64_t bytes[LC_DEVICES])
{
    heap *heaps = graph->failed ? NULL : calloc(LC_DEVICES, sizeof *heaps);
    if (!heaps)
        return false;
    count_readers(graph);
    for (size_t i = 0; i < graph->leaves.count; i++)
        place(graph, heaps, graph->leaves.items[i]);
    for (size_t i = 0; i < graph->steps.count; i++) {
        const lc_node *node = &graph->nodes[graph->steps.items[i]];
        place(graph, heaps, graph->steps.items[i]);
        for (size_t k = 0; k < LC_MAX_SOURCES && node->sources[k]; k++)
            release(graph, heaps, &graph->nodes[node->sources[k]]);
    }
    for (int device = 0; device < LC_DEVICES; device++)
        bytes[device] = heaps[device].peak;
    free(heaps);
    return true;
}
