#include "engine/llamacpp/graph.h"

#include <stdlib.h>

#include "base/arith.h"

/* Twenty times the graph of the deepest model that the engine accepts. */
#define MAX_NODES (1U << 20)

void lc_graph_free(lc_graph *graph)
{
    free(graph->nodes);
    free(graph->steps.items);
    free(graph->leaves.items);
    *graph = (lc_graph){0};
}

void lc_graph_append(lc_graph *graph, lc_ids *list, lc_id id)
{
    if (list->count == list->capacity) {
        size_t capacity = list->capacity ? 2 * list->capacity : 1024;
        lc_id *items = realloc(list->items, capacity * sizeof *items);
        if (!items) {
            graph->failed = true;
            return;
        }
        list->items = items;
        list->capacity = capacity;
    }
    list->items[list->count++] = id;
}

static bool make_room(lc_graph *graph)
{
    if (graph->count < graph->capacity)
        return true;
    size_t capacity = graph->capacity ? 2 * graph->capacity : 1024;
    lc_node *nodes = capacity > MAX_NODES ? NULL : realloc(graph->nodes, capacity * sizeof *nodes);
    if (!nodes)
        return false;
    if (!graph->count)
        nodes[graph->count++] = (lc_node){.device = LC_NO_DEVICE, .placed = true}; /* LC_NONE */
    graph->nodes = nodes;
    graph->capacity = capacity;
    return true;
}

lc_id lc_graph_add(lc_graph *graph, lc_node node)
{
    if (graph->failed || !make_room(graph)) {
        graph->failed = true;
        return LC_NONE;
    }
    graph->nodes[graph->count] = node;
    return (lc_id)graph->count++;
}

uint64_t lc_elements(const lc_graph *graph, lc_id id)
{
    return id ? graph->nodes[id].elements : 0;
}

lc_id lc_stored(lc_graph *graph, lc_node_kind kind, uint64_t elements, uint64_t bytes, int device)
{
    return lc_graph_add(graph, (lc_node){.kind = kind, .elements = elements, .bytes = bytes, .device = device});
}

lc_id lc_input(lc_graph *graph, uint64_t elements, unsigned element_bytes)
{
    return lc_stored(graph, LC_INPUT, elements, sm_mul(elements, element_bytes), LC_HOST);
}

static lc_node reader(lc_node_kind kind, uint64_t elements, const lc_id *sources)
{
    lc_node node = {.kind = kind, .elements = elements, .bytes = sm_mul(elements, 4), .device = LC_NO_DEVICE};
    size_t count = 0;
    for (size_t i = 0; i < LC_MAX_SOURCES; i++)
        if (sources[i])
            node.sources[count++] = sources[i];
    return node;
}

lc_id lc_step(lc_graph *graph, uint64_t elements, const lc_id *sources)
{
    return lc_graph_add(graph, reader(LC_STEP, elements, sources));
}

lc_id lc_copy(lc_graph *graph, lc_id x)
{
    return lc_step(graph, lc_elements(graph, x), LC_FROM(x));
}

lc_id lc_to_half(lc_graph *graph, lc_id x)
{
    lc_node node = reader(LC_STEP, lc_elements(graph, x), LC_FROM(x));
    node.bytes /= 2;
    return lc_graph_add(graph, node);
}

lc_id lc_map(lc_graph *graph, lc_id x, lc_id other)
{
    lc_node node = reader(LC_ELEMENTWISE, lc_elements(graph, x), LC_FROM(x, other));
    node.batch = node.elements / sm_max(lc_elements(graph, other), 1);
    return lc_graph_add(graph, node);
}

lc_id lc_apply(lc_graph *graph, lc_id x, lc_id other)
{
    return other ? lc_map(graph, x, other) : x;
}

static lc_id alias(lc_graph *graph, lc_node node, lc_id of)
{
    if (!of)
        return LC_NONE;
    const lc_node *whole = &graph->nodes[of];
    node.root = whole->root ? whole->root : of;
    node.bytes = whole->bytes;
    return lc_graph_add(graph, node);
}

lc_id lc_columns(lc_graph *graph, lc_id x, uint64_t elements)
{
    return alias(graph, reader(LC_VIEW, elements, LC_FROM(x)), x);
}

lc_id lc_view(lc_graph *graph, lc_id x)
{
    return lc_columns(graph, x, lc_elements(graph, x));
}

lc_id lc_rows(lc_graph *graph, lc_id x, uint64_t elements)
{
    lc_id id = lc_columns(graph, x, elements);
    if (id)
        graph->nodes[id].bytes = sm_mul(elements, 4);
    return id;
}

lc_id lc_write(lc_graph *graph, lc_id target, lc_id value, lc_id index)
{
    lc_node node = reader(LC_STEP, lc_elements(graph, target), LC_FROM(value, index, target));
    return alias(graph, node, target);
}

lc_id lc_keep(lc_graph *graph, lc_id id)
{
    if (id)
        graph->nodes[id].kept = true;
    return id;
}

lc_id lc_batched(lc_graph *graph, lc_id id, uint64_t rows)
{
    if (id)
        graph->nodes[id].batch = rows;
    return id;
}

lc_id lc_pin(lc_graph *graph, lc_id id, int device)
{
    if (id)
        graph->nodes[id].device = device;
    return id;
}

static lc_id first_unplaced_source(const lc_graph *graph, const lc_node *node)
{
    for (size_t i = 0; i < LC_MAX_SOURCES; i++)
        if (!graph->nodes[node->sources[i]].placed)
            return node->sources[i];
    return LC_NONE;
}

lc_id lc_emit(lc_graph *graph, lc_id id)
{
    for (lc_id at = id; at && !graph->nodes[at].placed;) {
        lc_node *node = &graph->nodes[at];
        lc_id source = first_unplaced_source(graph, node);
        if (source) {
            graph->nodes[source].reached_from = at;
            at = source;
            continue;
        }
        node->placed = true;
        lc_graph_append(graph, node->kind < LC_VIEW ? &graph->leaves : &graph->steps, at);
        at = node->reached_from;
    }
    return id;
}
