/* Attention in the graph (llama.cpp b9222: build_qkv, build_attn and build_attn_mha in llama-graph.cpp). */
#include "base/arith.h"
#include "engine/llamacpp/build.h"

#define ROTATION_SIZE 64 /* the smallest Hadamard matrix that is applied before quantising */

typedef struct projections {
    lc_id query, key, value; /* no key or value on a shared cache */
    lc_id gate;
} projections;

static bool is_strided(const lc_graph *graph, lc_id x)
{
    return x && graph->nodes[x].bytes != sm_mul(graph->nodes[x].elements, 4);
}

static lc_id columns(lc_build *build, lc_id x, uint64_t width)
{
    return lc_columns(build->graph, x, sm_mul(width, build->rows));
}

static bool is_rotary(const lc_build *build)
{
    lc_rotary rotary = build->style->rotary;
    if (rotary == LC_ROTARY_NOT_FOURTH)
        return (build->block + 1) % 4 != 0;
    return rotary == LC_ROTARY_ALWAYS || (rotary == LC_ROTARY_SLIDING && lc_slides(&build->layer.attention));
}

static lc_id rope(lc_build *build, lc_id x)
{
    return is_rotary(build) ? lc_map(build->graph, x, build->positions) : x;
}

static lc_id temper(lc_build *build, lc_id query)
{
    bool applies = build->style->rotary != LC_ROTARY_NOT_FOURTH || !is_rotary(build);
    return applies ? lc_apply(build->graph, query, build->temperature) : query;
}

/* Splits queries or keys into heads, with their norm, which is over each head or over them all. */
static lc_id into_heads(lc_build *build, lc_id x, const char *norm)
{
    if (lc_width(build, norm, 0) > build->layer.attention.key_size)
        return rope(build, lc_view(build->graph, lc_norm(build, norm, x)));
    return rope(build, lc_norm_if_any(build, norm, lc_view(build->graph, x)));
}

static projections plain_projections(lc_build *build, lc_id x)
{
    const sm_attention *shape = &build->layer.attention;
    uint64_t query_width = sm_mul(shape->heads, shape->key_size);
    uint64_t key_width = sm_mul(shape->kv_heads, shape->key_size);
    uint64_t value_width = sm_mul(shape->kv_heads, shape->value_size);
    projections p = {0};
    if (lc_has(build, "attn_qkv")) {
        lc_id all = lc_project(build, "attn_qkv", x, 0);
        p = (projections){columns(build, all, query_width), columns(build, all, key_width),
                          columns(build, all, value_width), 0};
    } else {
        p.query = lc_project(build, "attn_q", x, query_width);
        p.key = lc_project(build, "attn_k", x, key_width);
        /* Gemma 4's full layers use their keys, before the norm, as values. */
        p.value =
            lc_has(build, "attn_k") && !lc_has(build, "attn_v") ? p.key : lc_project(build, "attn_v", x, value_width);
    }
    if (lc_width(build, "attn_q", 0) == sm_mul(2, query_width)) {
        p.gate = lc_copy(build->graph, columns(build, p.query, query_width));
        p.query = columns(build, p.query, query_width);
    } else if (lc_has(build, "attn_gate")) {
        p.gate = lc_project(build, "attn_gate", x, 0);
    }
    p.query = temper(build, into_heads(build, p.query, "attn_q_norm"));
    p.key = into_heads(build, p.key, "attn_k_norm");
    p.value = lc_view(build->graph, p.value);
    if (build->style->normed_values)
        p.value = lc_map(build->graph, p.value, LC_NONE);
    if (shape->kind == SM_CACHE_SHARED)
        p.key = p.value = LC_NONE;
    return p;
}

static lc_id join(lc_graph *graph, lc_id a, lc_id b)
{
    return lc_step(graph, sm_add(lc_elements(graph, a), lc_elements(graph, b)), LC_FROM(a, b));
}

/* On a latent cache the queries are projected into its space; otherwise keys and values are projected out of it. */
static projections latent_projections(lc_build *build, lc_id x)
{
    lc_graph *graph = build->graph;
    const sm_latent *latent = &build->context->model->latent;
    uint64_t heads = build->layer.attention.heads;
    uint64_t query_width = sm_mul(heads, sm_add(latent->nope_size, latent->rope_size));
    lc_id query = lc_has(build, "attn_q_a")
                      ? lc_project(build, "attn_q_b",
                                   lc_norm(build, "attn_q_a_norm", lc_project(build, "attn_q_a", x, 0)), query_width)
                      : lc_project(build, "attn_q", x, query_width);
    lc_id plain_query = columns(build, query, sm_mul(heads, latent->nope_size));
    lc_id rotary_query = rope(build, columns(build, query, sm_mul(heads, latent->rope_size)));
    lc_id packed = lc_project(build, "attn_kv_a_mqa", x, sm_add(latent->kv_rank, latent->rope_size));
    lc_id rotary_key = rope(build, columns(build, packed, latent->rope_size));
    lc_id compressed = lc_norm(build, "attn_kv_a_norm", columns(build, packed, latent->kv_rank));
    if (build->layer.attention.kind == SM_CACHE_LATENT) {
        lc_id absorbed = lc_view(graph, lc_project(build, "attn_k_b", plain_query, sm_mul(heads, latent->kv_rank)));
        compressed = lc_view(graph, compressed);
        return (projections){temper(build, join(graph, absorbed, rotary_query)), join(graph, compressed, rotary_key),
                             compressed, 0};
    }
    lc_id both =
        lc_project(build, "attn_kv_b", compressed, sm_mul(heads, sm_add(latent->nope_size, latent->value_size)));
    lc_id repeated = lc_batch(build, sm_mul(heads, latent->rope_size), LC_FROM(rotary_key));
    return (projections){temper(build, join(graph, plain_query, rotary_query)),
                         join(graph, columns(build, both, sm_mul(heads, latent->nope_size)), repeated),
                         lc_copy(graph, columns(build, both, sm_mul(heads, latent->value_size))), 0};
}

static lc_id rotation(lc_build *build, int type, uint64_t head_size, uint64_t size)
{
    bool applies = sm_ggml_type_of((uint64_t)type)->block_elements > 1 && head_size % ROTATION_SIZE == 0;
    return applies && build->layer.attention.kind != SM_CACHE_LATENT ? lc_input(build->graph, sm_mul(size, size), 4)
                                                                     : LC_NONE;
}

static const lc_cache_inputs *cache_inputs(lc_build *build)
{
    lc_graph *graph = build->graph;
    const lc_context *context = build->context;
    const sm_attention *shape = &build->layer.attention;
    lc_cache_inputs *inputs = &build->caches[lc_slides(shape)];
    if (inputs->mask)
        return inputs;
    bool cached = shape->kind != SM_CACHE_NONE;
    uint64_t mask_elements = sm_mul(cached ? lc_context_cells(context, shape) : context->tokens, context->tokens);
    bool half_mask = context->flash && context->options->later_build;
    inputs->mask = lc_input(graph, mask_elements, half_mask ? 2 : 4);
    if (context->flash && !half_mask)
        inputs->mask = lc_to_half(graph, inputs->mask);
    if (!cached)
        return inputs;
    inputs->key_cells = lc_input(graph, context->tokens, 8);
    inputs->value_cells =
        lc_input(graph, sm_mul(context->tokens, context->transposed_values ? context->widest_values : 1), 8);
    /* Keys take the largest power of two that divides a head. */
    inputs->key_rotation =
        rotation(build, context->options->type_k, shape->key_size, shape->key_size & -shape->key_size);
    inputs->value_rotation = rotation(build, context->options->type_v, shape->value_size, ROTATION_SIZE);
    return inputs;
}

static lc_id rotate(lc_graph *graph, lc_id x, lc_id matrix)
{
    if (!x || !matrix)
        return x;
    lc_id packed = is_strided(graph, x) ? lc_copy(graph, x) : x;
    return lc_view(graph, lc_step(graph, lc_elements(graph, x), LC_FROM(matrix, packed)));
}

/* A tensor of whatever type, copied into `bytes`. */
static lc_id convert(lc_graph *graph, lc_id x, uint64_t bytes)
{
    return lc_step(graph, sm_ceil_div(bytes, 4), LC_FROM(x));
}

/* Keys and values as attention reads them, with their sizes in half precision. */
typedef struct history {
    lc_id keys, values;
    uint64_t cells; /* that a query is scored against */
    uint64_t half_key_bytes, half_value_bytes, value_bytes;
    int key_type, value_type;
    bool transposed;
} history;

static history store(lc_build *build, projections p, const lc_cache_inputs *inputs)
{
    lc_graph *graph = build->graph;
    const lc_context *context = build->context;
    const sm_attention *shape = &build->layer.attention;
    bool latent = shape->kind == SM_CACHE_LATENT;
    history h = {.cells = lc_context_cells(context, shape),
                 .key_type = context->options->type_k,
                 .value_type = latent ? context->options->type_k : context->options->type_v,
                 .transposed = context->transposed_values && !latent};
    uint64_t all_cells = sm_mul(h.cells, context->streams);
    uint64_t value_elements =
        sm_mul3(all_cells, shape->kv_heads, latent ? context->model->latent.kv_rank : shape->value_size);
    h.half_key_bytes = sm_mul(sm_mul3(all_cells, shape->kv_heads, shape->key_size), 2);
    h.half_value_bytes = sm_mul(value_elements, 2);
    h.value_bytes = sm_ggml_bytes((uint64_t)h.value_type, value_elements);
    h.keys = lc_cache(build, sm_mul(all_cells, lc_context_key_bytes(context, shape)));
    h.values = latent ? lc_view(graph, h.keys) : lc_cache(build, h.value_bytes);
    if (p.key)
        lc_emit(graph, lc_write(graph, h.keys, p.key, inputs->key_cells));
    if (!p.value || latent)
        return h;
    if (h.transposed && is_strided(graph, p.value))
        p.value = lc_copy(graph, p.value);
    if (h.transposed && sm_mul(shape->kv_heads, shape->value_size) < context->widest_values)
        p.value = lc_batch(build, context->widest_values, LC_FROM(p.value));
    lc_emit(graph, lc_write(graph, h.values, p.value, inputs->value_cells));
    return h;
}

static history without_cache(lc_build *build, projections p)
{
    uint64_t value_elements = lc_elements(build->graph, p.value);
    return (history){p.key,
                     p.value,
                     build->rows,
                     sm_mul(lc_elements(build->graph, p.key), 2),
                     sm_mul(value_elements, 2),
                     sm_mul(value_elements, 4),
                     SM_GGML_F32,
                     SM_GGML_F32,
                     false};
}

static lc_id flash(lc_build *build, lc_id query, history h, lc_id mask, uint64_t width)
{
    lc_graph *graph = build->graph;
    const lc_context *context = build->context;
    lc_id keys = h.key_type == SM_GGML_F32 ? convert(graph, h.keys, h.half_key_bytes) : h.keys;
    lc_id values = h.value_type == SM_GGML_F32 ? convert(graph, h.values, h.half_value_bytes) : h.values;
    lc_id mixed = lc_batch(build, width, LC_FROM(query, keys, values, mask, lc_weight(build, "attn_sinks", ".weight")));
    if (!mixed)
        return LC_NONE;
    lc_node *node = &graph->nodes[mixed];
    node->host_only = context->flash_on_host;
    /* Later CUDA builds reserve, behind the result, the room to unpack a quantised cache. */
    if (context->options->later_build && build->weights->block_device[build->block] != LC_HOST && !node->host_only)
        node->bytes = sm_add(node->bytes, lc_context_unpacked_bytes(context, &build->layer.attention));
    return mixed;
}

static lc_id scored(lc_build *build, lc_id query, history h, lc_id mask, uint64_t width)
{
    lc_graph *graph = build->graph;
    lc_id scores = lc_batch(build, sm_mul(build->layer.attention.heads, h.cells), LC_FROM(h.keys, query));
    lc_id weights = lc_apply(graph, lc_map(graph, scores, mask), lc_weight(build, "attn_sinks", ".weight"));
    return lc_batch(build, width, LC_FROM(h.transposed ? h.values : convert(graph, h.values, h.value_bytes), weights));
}

static lc_id mix(lc_build *build, lc_id query, history h, lc_id mask)
{
    lc_graph *graph = build->graph;
    const sm_attention *shape = &build->layer.attention;
    const sm_latent *latent = &build->context->model->latent;
    bool is_latent = shape->kind == SM_CACHE_LATENT;
    uint64_t width = sm_mul(shape->heads, is_latent ? latent->kv_rank : shape->value_size);
    lc_id mixed = (build->context->flash ? flash : scored)(build, lc_view(graph, query), h, mask, width);
    if (is_latent)
        mixed = lc_project(build, "attn_v_b", mixed, sm_mul(shape->heads, latent->value_size));
    if (is_latent || !build->context->flash)
        mixed = lc_copy(graph, mixed);
    if (build->context->flash)
        return lc_emit(graph, lc_view(graph, mixed));
    return lc_emit(graph, build->context->options->cache_on_gpu ? mixed : lc_pin(graph, mixed, LC_HOST));
}

lc_id lc_build_attention(lc_build *build, lc_id x)
{
    lc_graph *graph = build->graph;
    const lc_context *context = build->context;
    bool cached = build->layer.attention.kind != SM_CACHE_NONE;
    projections p = context->model->latent.kv_rank ? latent_projections(build, x) : plain_projections(build, x);
    const lc_cache_inputs *inputs = cache_inputs(build);
    p.query = lc_emit(graph, rotate(graph, p.query, inputs->key_rotation));
    p.key = rotate(graph, p.key, inputs->key_rotation);
    p.value = rotate(graph, p.value, inputs->value_rotation);
    /* Only the engine's path for a single full cache computes the values first. */
    lc_emit(graph, cached && !context->window_cells ? p.value : p.key);
    lc_emit(graph, p.key);
    lc_emit(graph, p.value);
    history h = cached ? store(build, p, inputs) : without_cache(build, p);
    lc_id mixed = rotate(graph, mix(build, p.query, h, inputs->mask), inputs->value_rotation);
    if (p.gate) {
        lc_id gate = lc_map(graph, p.gate, LC_NONE);
        mixed = lc_map(graph, mixed, build->style->reshaped_gate ? lc_view(graph, gate) : gate);
    }
    return lc_project(build, "attn_output", mixed, context->model->hidden_size);
}
