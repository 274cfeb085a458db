/* The steps that every part of a graph is made of (llama.cpp b9222, llama-graph.cpp). */
#include "engine/llamacpp/build.h"

#include "base/arith.h"

static const lc_tensor *find(const lc_build *build, const char *stem)
{
    const lc_tensor *tensor = lc_weights_find(build->weights, build->block, stem, ".weight");
    return tensor ? tensor : lc_weights_find(build->weights, build->block, stem, "");
}

bool lc_has(const lc_build *build, const char *stem)
{
    return find(build, stem) != NULL;
}

static uint64_t width_of(const lc_tensor *tensor, uint64_t fallback)
{
    return tensor ? sm_div(sm_gguf_tensor_elements(tensor->stored), tensor->stored->shape[0]) : fallback;
}

uint64_t lc_width(const lc_build *build, const char *stem, uint64_t fallback)
{
    const lc_tensor *tensor = find(build, stem);
    return tensor && tensor->stored->dimensions == 1 ? tensor->stored->shape[0] : width_of(tensor, fallback);
}

static lc_id node_of(lc_build *build, lc_tensor *tensor)
{
    if (!tensor || tensor->device == LC_NO_DEVICE)
        return LC_NONE;
    /* Its size matters only when a GPU fetches it. */
    if (!tensor->node)
        tensor->node = lc_stored(build->graph, LC_WEIGHT, sm_gguf_tensor_elements(tensor->stored),
                                 lc_tensor_bytes(tensor->stored, 0), tensor->device);
    return tensor->node;
}

lc_id lc_weight(lc_build *build, const char *stem, const char *suffix)
{
    return node_of(build, lc_weights_find(build->weights, build->block, stem, suffix));
}

lc_id lc_batch(lc_build *build, uint64_t width, const lc_id *sources)
{
    return lc_batched(build->graph, lc_step(build->graph, sm_mul(width, build->rows), sources), build->rows);
}

lc_id lc_project(lc_build *build, const char *stem, lc_id x, uint64_t fallback_width)
{
    lc_tensor *matrix = lc_weights_find(build->weights, build->block, stem, ".weight");
    lc_id product = lc_batch(build, width_of(matrix, fallback_width), LC_FROM(node_of(build, matrix), x));
    return lc_apply(build->graph, product, lc_weight(build, stem, ".bias"));
}

lc_id lc_norm(lc_build *build, const char *stem, lc_id x)
{
    lc_graph *graph = build->graph;
    lc_id normed = build->style->layer_norms ? lc_copy(graph, x) : lc_map(graph, x, LC_NONE);
    if (build->pins_norms && build->block != SM_NO_LAYER)
        lc_pin(graph, normed, build->weights->block_device[build->block]);
    lc_id gain = lc_weight(build, stem, ".weight");
    normed = lc_apply(graph, normed, gain ? gain : lc_weight(build, stem, ""));
    return lc_apply(graph, normed, lc_weight(build, stem, ".bias"));
}

lc_id lc_norm_if_any(lc_build *build, const char *stem, lc_id x)
{
    return lc_has(build, stem) ? lc_norm(build, stem, x) : x;
}

lc_id lc_gather(lc_build *build, lc_id x)
{
    uint64_t width = sm_div(lc_elements(build->graph, x), build->context->tokens);
    return lc_step(build->graph, sm_mul(width, build->context->outputs), LC_FROM(x, build->output_rows));
}

lc_id lc_cache(lc_build *build, uint64_t bytes)
{
    int device = build->context->options->cache_on_gpu ? build->weights->block_device[build->block] : LC_HOST;
    return lc_view(build->graph, lc_stored(build->graph, LC_CACHE, 0, bytes, device));
}
