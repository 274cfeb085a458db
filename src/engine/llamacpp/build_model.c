/* The frame of a model's graph: embedding, blocks, head (llama.cpp b9222, src/models/). */
#include <string.h>

#include "base/arith.h"
#include "engine/llamacpp/build.h"

static lc_id look_up(lc_build *build, const char *table, lc_id rows)
{
    uint64_t elements = sm_mul(build->context->model->hidden_size, build->rows);
    return lc_step(build->graph, elements, LC_FROM(lc_weight(build, table, ".weight"), rows));
}

static lc_id embed(lc_build *build)
{
    lc_graph *graph = build->graph;
    uint64_t width = build->context->model->hidden_size;
    uint64_t input_width = sm_mul(width, sm_add(1, build->style->deepstack_layers));
    lc_id x = look_up(build, "token_embd", lc_input(graph, build->rows, 4));
    x = lc_emit(graph, input_width == width ? x : lc_batch(build, input_width, LC_FROM(x)));
    /* The input for ready-made embeddings has its room, though a batch of tokens never reads it. */
    lc_emit(graph, lc_input(graph, sm_mul(input_width, build->rows), 4));
    return input_width == width ? x : lc_columns(graph, x, sm_mul(width, build->rows));
}

static lc_id add_positions(lc_build *build, lc_id x)
{
    lc_graph *graph = build->graph;
    if (build->style->scaled_embedding)
        x = lc_map(graph, x, LC_NONE);
    lc_id types = lc_weight(build, "token_types", ".weight");
    x = lc_apply(graph, x, lc_rows(graph, types, build->context->model->hidden_size));
    if (lc_has(build, "position_embd"))
        x = lc_map(graph, look_up(build, "position_embd", build->positions), x);
    bool norms_input = lc_has(build, "output_norm") || build->context->model->task == SM_TASK_ENCODER;
    return norms_input ? lc_norm_if_any(build, "token_embd_norm", x) : x;
}

static lc_id add(lc_build *build, lc_id branch, lc_id residual, bool residual_first)
{
    return residual_first ? lc_map(build->graph, residual, branch) : lc_map(build->graph, branch, residual);
}

/* Attention, a recurrent mixer, both side by side, or, in a block of one job, the feed-forward part. */
static lc_id mixer(lc_build *build, lc_id normed, lc_id x)
{
    const sm_layer *layer = &build->layer;
    if (!layer->attention.heads && layer->state.kind == SM_STATE_GATED_DELTA)
        lc_emit(build->graph, normed);
    if (!layer->attention.heads)
        return layer->state.kind ? lc_build_recurrent(build, normed) : lc_build_feed_forward(build, normed, x);
    lc_id attended = lc_build_attention(build, normed);
    if (!layer->state.kind)
        return attended;
    return lc_map(build->graph, attended, lc_build_recurrent(build, lc_norm(build, "attn_norm", x)));
}

/* Some architectures call the norm before their feed-forward part "post_attention_norm"; others mean by that one on
 * the attention's output. NULL when the part has no norm before it. */
static const char *mlp_norm(const lc_build *build)
{
    if (lc_has(build, "ffn_norm"))
        return "ffn_norm";
    return lc_has(build, "attn_norm") && lc_has(build, "post_attention_norm") ? "post_attention_norm" : NULL;
}

static lc_id block(lc_build *build, lc_id x, bool gathers)
{
    const sm_layer *layer = &build->layer;
    const char *norm = mlp_norm(build);
    bool has_mlp = (layer->attention.heads || layer->state.kind) && (layer->mlp_size || layer->experts);
    bool parallel = has_mlp && !norm && lc_has(build, "attn_norm");
    lc_id normed = lc_norm_if_any(build, "attn_norm", x);
    lc_id mixed = mixer(build, normed, x);
    if (gathers) {
        mixed = lc_gather(build, mixed);
        x = lc_gather(build, x);
        normed = lc_gather(build, normed);
        build->rows = build->context->outputs;
    }
    if (parallel)
        return lc_map(build->graph, lc_map(build->graph, lc_build_feed_forward(build, normed, x), x), mixed);
    if (!norm || strcmp(norm, "ffn_norm") == 0)
        mixed = lc_norm_if_any(build, "post_attention_norm", mixed);
    x = lc_norm_if_any(build, "attn_output_norm", add(build, mixed, x, build->style->residual_first));
    if (!has_mlp)
        return x;
    lc_id fed =
        lc_norm_if_any(build, "post_ffw_norm", lc_build_feed_forward(build, norm ? lc_norm(build, norm, x) : x, x));
    x = lc_norm_if_any(build, "layer_output_norm", add(build, fed, x, build->style->mlp_residual_first));
    if (build->layer_inputs)
        x = lc_map(build->graph, x, lc_build_layer_input(build, x, gathers));
    return lc_apply(build->graph, x, lc_weight(build, "layer_output_scale", ".weight"));
}

static void enter(lc_build *build, int64_t index)
{
    build->block = index;
    if (index != SM_NO_LAYER)
        build->layer = lc_context_layer(build->context, (size_t)index);
}

static lc_id gather_last(lc_build *build, lc_id x)
{
    x = lc_gather(build, x);
    build->rows = build->context->outputs;
    return x;
}

static lc_id trunk(lc_build *build)
{
    lc_graph *graph = build->graph;
    size_t count = build->context->model->layer_count;
    lc_id embedded = embed(build);
    lc_id x = add_positions(build, embedded);
    if (lc_has(build, "per_layer_token_embd"))
        lc_build_layer_inputs(build, x);
    bool streams = lc_has(build, "altup_proj");
    if (streams)
        x = lc_build_streams_start(build, x);
    for (size_t i = 0; i < count; i++) {
        enter(build, (int64_t)i);
        x = streams ? lc_build_streams_block(build, x) : block(build, x, i + 1 == count && !build->style->gathers_last);
        if (i < build->style->deepstack_layers)
            x = lc_map(graph, x, lc_view(graph, embedded));
    }
    enter(build, SM_NO_LAYER);
    if (streams)
        return gather_last(build, lc_build_streams_end(build, x));
    return build->style->gathers_last ? gather_last(build, lc_keep(graph, x)) : x;
}

/* One more block, over the next token's embedding joined to the model's last hidden state. */
static lc_id draft_head(lc_build *build)
{
    lc_graph *graph = build->graph;
    uint64_t width = build->context->model->hidden_size;
    lc_id embedded = look_up(build, "token_embd", lc_input(graph, build->rows, 4));
    enter(build, (int64_t)build->context->model->layer_count);
    lc_id hidden = lc_norm(build, "nextn.hnorm", lc_input(graph, sm_mul(width, build->rows), 4));
    lc_id joined = lc_batch(build, sm_mul(2, width), LC_FROM(lc_norm(build, "nextn.enorm", embedded), hidden));
    lc_id x = block(build, lc_project(build, "nextn.eh_proj", joined, width), false);
    enter(build, SM_NO_LAYER);
    return gather_last(build, lc_keep(graph, x));
}

static void pool(lc_build *build, lc_id hidden)
{
    lc_graph *graph = build->graph;
    const lc_options *options = build->context->options;
    bool mean = options->pooling ? strcmp(options->pooling, "mean") == 0 : build->style->mean_pooling;
    lc_id choice = lc_input(graph, sm_mul(options->slots, mean ? build->rows : 1), 4);
    uint64_t elements = sm_mul(build->context->model->hidden_size, options->slots);
    lc_emit(graph, lc_step(graph, elements, LC_FROM(mean ? lc_copy(graph, hidden) : hidden, choice)));
}

void lc_build_model(lc_build *build)
{
    lc_graph *graph = build->graph;
    const lc_context *context = build->context;
    const sm_model *model = context->model;
    for (size_t i = 0; i < build->weights->count; i++)
        build->weights->tensors[i].node = LC_NONE;
    enter(build, SM_NO_LAYER);
    build->rows = context->tokens;
    build->positions = lc_input(graph, sm_mul(context->tokens, model->context.multimodal_rope ? 4 : 1), 4);
    build->output_rows = lc_input(graph, context->outputs, 4);
    build->state_rows = lc_input(graph, context->options->slots, 4);
    build->temperature = build->style->temperature ? lc_input(graph, context->tokens, 4) : LC_NONE;
    lc_id x = context->draft_head ? draft_head(build) : trunk(build);
    if (model->task == SM_TASK_ENCODER)
        x = lc_norm_if_any(build, "output_norm", x);
    else
        x = lc_norm(build, lc_has(build, "output_norm") ? "output_norm" : "token_embd_norm", x);
    lc_emit(graph, context->draft_head ? x : lc_keep(graph, x));
    if (model->task != SM_TASK_ENCODER || lc_has(build, "output"))
        lc_emit(graph, lc_keep(graph, lc_project(build, "output", x, model->vocab_size)));
    if (context->options->embeddings)
        pool(build, x);
}
