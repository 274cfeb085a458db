/* The rules are those of ggml_backend_sched_split_graph (llama.cpp b9222, ggml-backend.cpp). */
#include "engine/llamacpp/schedule.h"

#include <stdlib.h>

#define FETCH_MIN_BATCH 32  /* GGML_OP_OFFLOAD_MIN_BATCH */
#define MAX_SPLIT_INPUTS 30 /* GGML_SCHED_MAX_SPLIT_INPUTS */
#define PIPELINE_DEPTH 4    /* GGML_SCHED_MAX_COPIES */

/* A step that writes into a cache runs where the cache is; one that reads a weight, where that is. */
static int anchor(const lc_graph *graph, const lc_node *node, bool fetch_weights)
{
    const lc_node *root = &graph->nodes[node->root];
    if (root->kind == LC_WEIGHT || root->kind == LC_CACHE)
        return root->device;
    for (size_t i = 0; i < LC_MAX_SOURCES && !node->host_only; i++) {
        const lc_node *source = &graph->nodes[node->sources[i]];
        if (source->kind != LC_WEIGHT)
            continue;
        bool fetched = fetch_weights && source->device == LC_HOST && node->batch >= FETCH_MIN_BATCH;
        return fetched ? 0 : source->device;
    }
    return LC_NO_DEVICE;
}

/* Steps without a device take that of the nearest one before them, or after them. */
static void spread(lc_graph *graph, bool backwards, bool gpus_only)
{
    int device = LC_NO_DEVICE;
    for (size_t i = 0; i < graph->steps.count; i++) {
        size_t at = backwards ? graph->steps.count - 1 - i : i;
        lc_node *node = &graph->nodes[graph->steps.items[at]];
        if (node->kind == LC_VIEW)
            continue;
        if (node->device != LC_NO_DEVICE)
            device = gpus_only && node->device == LC_HOST ? LC_NO_DEVICE : node->device;
        else if (!node->host_only)
            node->device = device;
    }
}

static void assign_devices(lc_graph *graph, bool fetch_weights)
{
    for (size_t i = 0; i < graph->steps.count; i++) {
        lc_node *node = &graph->nodes[graph->steps.items[i]];
        if (node->device == LC_NO_DEVICE)
            node->device = anchor(graph, node, fetch_weights);
    }
    spread(graph, false, true);
    spread(graph, true, true);
    spread(graph, false, false);
    spread(graph, true, false);
    for (size_t i = 0; i < graph->steps.count; i++) {
        lc_node *node = &graph->nodes[graph->steps.items[i]];
        if (node->device == LC_NO_DEVICE)
            node->device = node->root ? graph->nodes[node->root].device : LC_HOST;
    }
}

/* A split is a run of steps on one device. All that it reads from elsewhere is copied in before
 * its first step. */
typedef struct splitter {
    lc_graph *graph;
    bool pipelined;
    lc_ids steps;  /* the new order */
    lc_ids leaves; /* the new order: a pipeline's copies come first */
    size_t start;  /* of the open split, in the old order */
    int device;
    size_t inputs;
} splitter;

static lc_id find_copy(const lc_graph *graph, lc_id id, int device)
{
    do
        id = graph->nodes[id].next_copy;
    while (id && graph->nodes[id].device != device);
    return id;
}

static lc_id add_twin(splitter *s, lc_id of, int device)
{
    const lc_node *node = &s->graph->nodes[of];
    lc_id id = lc_stored(s->graph, LC_INPUT, node->elements, node->bytes, device);
    if (s->pipelined)
        lc_graph_append(s->graph, &s->leaves, lc_keep(s->graph, id));
    return id;
}

static lc_id copy_in(splitter *s, lc_id source)
{
    lc_graph *graph = s->graph;
    lc_id copy = add_twin(s, source, s->device);
    for (int i = 1; s->pipelined && i < PIPELINE_DEPTH; i++)
        add_twin(s, source, s->device);
    /* The source must last until it has been copied, and no longer. */
    lc_id transfer = lc_pin(graph, lc_step(graph, 0, LC_FROM(source)), s->device);
    if (!transfer)
        return LC_NONE;
    graph->nodes[copy].next_copy = graph->nodes[source].next_copy;
    graph->nodes[source].next_copy = copy;
    lc_graph_append(graph, &s->steps, transfer);
    lc_graph_append(graph, &s->steps, copy);
    s->inputs++;
    return copy;
}

/* A fetched weight starts a split, so that it can take the room of the one before it. */
static bool starts_split(const splitter *s, const lc_node *node)
{
    if (node->device != s->device)
        return true;
    for (size_t i = 0; i < LC_MAX_SOURCES && node->sources[i] && s->inputs; i++) {
        const lc_node *source = &s->graph->nodes[node->sources[i]];
        if (source->device == s->device)
            continue;
        if (source->kind == LC_WEIGHT ||
            (s->inputs == MAX_SPLIT_INPUTS && !find_copy(s->graph, node->sources[i], s->device)))
            return true;
    }
    return false;
}

static void close_split(splitter *s, size_t end)
{
    for (; s->start < end; s->start++)
        lc_graph_append(s->graph, &s->steps, s->graph->steps.items[s->start]);
    s->inputs = 0;
}

static void localise_sources(splitter *s, lc_id id)
{
    lc_graph *graph = s->graph;
    for (size_t i = 0; i < LC_MAX_SOURCES; i++) {
        lc_id source = graph->nodes[id].sources[i];
        if (!source || graph->nodes[source].device == s->device)
            continue;
        lc_id copy = find_copy(graph, source, s->device);
        if (!copy)
            copy = copy_in(s, source);
        graph->nodes[id].sources[i] = copy;
    }
}

/* In a pipeline, the host too holds each input that a step reads once for every micro-batch. */
static void multiply_inputs(splitter *s, lc_id id)
{
    lc_graph *graph = s->graph;
    for (size_t i = 0; i < LC_MAX_SOURCES; i++) {
        lc_id source = graph->nodes[id].sources[i];
        if (!source || graph->nodes[source].kind != LC_INPUT || graph->nodes[source].kept)
            continue;
        lc_keep(graph, source);
        for (int copy = 1; copy < PIPELINE_DEPTH; copy++)
            add_twin(s, source, LC_HOST);
    }
}

void lc_schedule(lc_graph *graph, lc_scheduling how)
{
    if (graph->failed)
        return;
    assign_devices(graph, how.fetch_weights);
    splitter s = {.graph = graph, .pipelined = how.pipelined, .device = LC_NO_DEVICE};
    for (size_t i = 0; i < graph->steps.count; i++) {
        lc_id id = graph->steps.items[i];
        if (graph->nodes[id].kind == LC_VIEW)
            continue;
        if (starts_split(&s, &graph->nodes[id])) {
            close_split(&s, i);
            s.device = graph->nodes[id].device;
        }
        if (how.pipelined)
            multiply_inputs(&s, id);
        localise_sources(&s, id);
    }
    close_split(&s, graph->steps.count);
    for (size_t i = 0; i < graph->leaves.count; i++)
        lc_graph_append(graph, &s.leaves, graph->leaves.items[i]);
    free(graph->steps.items);
    free(graph->leaves.items);
    graph->steps = s.steps;
    graph->leaves = s.leaves;
}
