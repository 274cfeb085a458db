/* What Gemma 3n and Gemma 4 add to a block (llama.cpp b9222, src/models/gemma3n.cpp and gemma4.cpp). */
#include "base/arith.h"
#include "engine/llamacpp/build.h"

#define STREAMS 4        /* Gemma 3n's residual streams, of which a block works on the first */
#define SPARSE_BLOCKS 10 /* its first blocks keep only their largest activations */

void lc_build_layer_inputs(lc_build *build, lc_id embedded)
{
    lc_graph *graph = build->graph;
    uint64_t width = lc_width(build, "per_layer_model_proj", 0);
    lc_id tokens = lc_input(graph, build->rows, 4);
    lc_id rows = lc_step(graph, sm_mul(width, build->rows),
                         LC_FROM(lc_weight(build, "per_layer_token_embd", ".weight"), tokens));
    lc_id looked_up = lc_emit(graph, lc_map(graph, lc_view(graph, rows), LC_NONE));
    lc_id projected = lc_view(graph, lc_project(build, "per_layer_model_proj", embedded, 0));
    build->layer_inputs = lc_copy(graph, lc_map(graph, lc_norm(build, "per_layer_proj_norm", projected), looked_up));
}

lc_id lc_build_layer_input(lc_build *build, lc_id x, bool gathered)
{
    lc_graph *graph = build->graph;
    lc_id own = lc_rows(graph, build->layer_inputs, sm_mul(lc_width(build, "inp_gate", 0), build->context->tokens));
    lc_id gated = lc_map(graph, lc_project(build, "inp_gate", x, 0), gathered ? lc_gather(build, own) : own);
    return lc_norm(build, "post_norm", lc_project(build, "proj", gated, 0));
}

static lc_id some_streams(lc_build *build, lc_id streams, uint64_t count)
{
    return lc_rows(build->graph, streams, sm_mul3(build->context->model->hidden_size, build->rows, count));
}

static lc_id magnitude(lc_build *build, lc_id x)
{
    lc_graph *graph = build->graph;
    uint64_t rows = sm_div(lc_elements(graph, x), build->context->model->hidden_size);
    return lc_step(graph, rows, LC_FROM(lc_map(graph, x, LC_NONE)));
}

/* Projects all streams but the first, and gives them the magnitude of `first`. */
static lc_id project_others(lc_build *build, const char *stem, lc_id others, lc_id first)
{
    lc_id projected = lc_project(build, stem, others, 0);
    return lc_map(build->graph, lc_map(build->graph, projected, magnitude(build, first)), magnitude(build, projected));
}

lc_id lc_build_streams_start(lc_build *build, lc_id x)
{
    uint64_t width = build->context->model->hidden_size;
    lc_id others = project_others(build, "altup_proj", lc_batch(build, sm_mul(width, STREAMS - 1), LC_FROM(x)), x);
    return lc_batch(build, sm_mul(width, STREAMS), LC_FROM(x, others));
}

static lc_id coefficients(lc_build *build, const char *stem, lc_id x)
{
    return lc_project(build, stem, lc_project(build, "altup_router", lc_norm(build, "altup_router_norm", x), 0), 0);
}

static lc_id predict(lc_build *build, lc_id streams)
{
    lc_graph *graph = build->graph;
    lc_id mixing = coefficients(build, "altup_predict_coef", some_streams(build, streams, 1));
    lc_id mixed = lc_step(graph, lc_elements(graph, streams), LC_FROM(lc_copy(graph, lc_view(graph, streams)), mixing));
    return lc_map(graph, lc_copy(graph, mixed), streams);
}

static lc_id correct(lc_build *build, lc_id predicted, lc_id actual)
{
    lc_graph *graph = build->graph;
    lc_id surprise = lc_map(graph, actual, some_streams(build, predicted, 1));
    lc_id repeated = lc_step(graph, lc_elements(graph, predicted), LC_FROM(surprise));
    lc_id mixing = lc_copy(graph, coefficients(build, "altup_correct_coef", actual));
    return lc_map(graph, lc_map(graph, repeated, mixing), predicted);
}

static lc_id sparse_mlp(lc_build *build, lc_id x)
{
    lc_graph *graph = build->graph;
    lc_id gate = lc_project(build, "ffn_gate", x, 0);
    if (build->block < SPARSE_BLOCKS) {
        lc_id mean = lc_batch(build, 1, LC_FROM(gate));
        lc_id spread = lc_batch(build, 1, LC_FROM(lc_map(graph, gate, mean)));
        gate = lc_map(graph, gate, lc_map(graph, mean, spread));
    }
    return lc_project(build, "ffn_down", lc_map(graph, lc_project(build, "ffn_up", x, 0), gate), 0);
}

lc_id lc_build_streams_block(lc_build *build, lc_id streams)
{
    lc_graph *graph = build->graph;
    lc_id predicted = predict(build, streams);
    lc_id active = some_streams(build, predicted, 1);
    lc_id normed = lc_norm(build, "attn_norm", active);
    lc_id low_rank = lc_project(build, "laurel_r", lc_project(build, "laurel_l", normed, 0), 0);
    lc_id bypass = lc_map(graph, lc_norm(build, "laurel_post_norm", low_rank), normed);
    lc_id x = lc_norm(build, "post_attention_norm", lc_build_attention(build, normed));
    x = lc_map(graph, lc_map(graph, x, active), bypass);
    x = lc_map(graph, lc_norm(build, "post_ffw_norm", sparse_mlp(build, lc_norm(build, "ffn_norm", x))), x);
    lc_id corrected = correct(build, predicted, x);
    lc_id scaled = lc_map(graph, some_streams(build, corrected, 1), lc_weight(build, "altup_correct_scale", ".weight"));
    lc_id others =
        lc_map(graph, some_streams(build, corrected, STREAMS - 1), lc_build_layer_input(build, scaled, false));
    return lc_step(graph, lc_elements(graph, streams), LC_FROM(some_streams(build, corrected, 1), others));
}

lc_id lc_build_streams_end(lc_build *build, lc_id streams)
{
    lc_id others = project_others(build, "altup_unembd_proj", some_streams(build, streams, STREAMS - 1),
                                  some_streams(build, streams, 1));
    lc_id sum = some_streams(build, streams, 1);
    for (int i = 1; i < STREAMS; i++)
        sum = lc_map(build->graph, sum, some_streams(build, others, 1));
    return sum;
}
