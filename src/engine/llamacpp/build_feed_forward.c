/* Dense and routed feed-forward blocks (llama.cpp b9222: build_ffn and build_moe_ffn in llama-graph.cpp). */
#include "base/arith.h"
#include "engine/llamacpp/build.h"

#define MAX_SUMMED_EXPERTS 64 /* bounds the graph; more only repeat a step that works in place */

static lc_id mlp(lc_build *build, lc_id x, const char *up_name, const char *gate_name, const char *down_name)
{
    lc_graph *graph = build->graph;
    uint64_t size = build->layer.mlp_size;
    lc_id up = lc_project(build, up_name, x, size);
    lc_id active;
    if (lc_has(build, gate_name) || !lc_has(build, up_name))
        active = lc_step(graph, lc_elements(graph, up), LC_FROM(lc_project(build, gate_name, x, size), up));
    else if (lc_width(build, up_name, 0) == sm_mul(2, size)) /* the gate is its second half */
        active = lc_batch(build, size, LC_FROM(up));
    else
        active = lc_map(graph, up, LC_NONE);
    return lc_project(build, down_name, active, build->context->model->hidden_size);
}

/* Leaves only the scores of the best groups of experts. */
static lc_id limit_to_groups(lc_build *build, lc_id scores)
{
    lc_graph *graph = build->graph;
    uint64_t groups = build->style->expert_groups;
    lc_id grouped = lc_view(graph, scores);
    lc_id best_two = lc_batch(build, sm_mul(2, groups), LC_FROM(grouped, lc_view(graph, lc_copy(graph, grouped))));
    lc_id chosen = lc_view(graph, lc_copy(graph, lc_batch(build, groups, LC_FROM(best_two))));
    uint64_t left = sm_mul(build->layer.experts / groups, build->style->active_groups);
    return lc_view(graph, lc_write(graph, lc_map(graph, grouped, LC_NONE),
                                   lc_batch(build, left, LC_FROM(grouped, chosen)), chosen));
}

typedef struct routing {
    lc_id chosen, weights;
} routing;

static routing route(lc_build *build, lc_id x)
{
    lc_graph *graph = build->graph;
    const lc_style *style = build->style;
    lc_id logits = lc_project(build, "ffn_gate_inp", x, build->layer.experts);
    lc_id scores = style->softmax_after_routing ? logits : lc_map(graph, logits, LC_NONE);
    lc_id ranked = style->routes_input ? logits : lc_apply(graph, scores, lc_weight(build, "exp_probs_b", ".bias"));
    if (style->expert_groups > 1)
        ranked = limit_to_groups(build, ranked);
    lc_id chosen = lc_view(graph, lc_copy(graph, ranked));
    lc_id weights = lc_batch(build, build->layer.active_experts, LC_FROM(lc_view(graph, scores), chosen));
    if (style->softmax_after_routing)
        weights = lc_view(graph, lc_map(graph, lc_view(graph, weights), LC_NONE));
    if (style->normalises_routing) {
        lc_id flat = lc_view(graph, weights);
        weights = lc_view(graph, lc_map(graph, flat, lc_batch(build, 1, LC_FROM(flat))));
    }
    if (style->scales_routing)
        weights = lc_map(graph, weights, LC_NONE);
    return (routing){chosen, lc_emit(graph, weights)};
}

/* A product with each chosen expert's matrix, with their biases and scales. */
static lc_id project_experts(lc_build *build, const char *stem, lc_id x, lc_id chosen)
{
    lc_graph *graph = build->graph;
    uint64_t active = build->layer.active_experts;
    uint64_t width = sm_mul(sm_div(lc_width(build, stem, 0), build->layer.experts), active);
    lc_id product = lc_batch(build, width, LC_FROM(lc_weight(build, stem, ".weight"), x, chosen));
    lc_id bias = lc_weight(build, stem, ".bias");
    if (bias)
        product = lc_batched(graph, lc_map(graph, product, bias), sm_mul(build->rows, active));
    lc_id scale = lc_weight(build, stem, ".scale");
    if (!scale)
        return product;
    lc_id repeated = lc_batch(build, build->layer.experts, LC_FROM(lc_view(graph, scale)));
    return lc_map(graph, product, lc_batch(build, active, LC_FROM(repeated, chosen)));
}

static lc_id activate_experts(lc_build *build, lc_id x, lc_id chosen)
{
    lc_graph *graph = build->graph;
    uint64_t width = sm_mul(build->layer.active_experts, build->layer.expert_size);
    if (lc_has(build, "ffn_gate_up_exps")) {
        lc_id both = project_experts(build, "ffn_gate_up_exps", x, chosen);
        return lc_batch(build, width, LC_FROM(lc_view(graph, both), lc_view(graph, both)));
    }
    lc_id up = project_experts(build, "ffn_up_exps", x, chosen);
    if (!lc_has(build, "ffn_gate_exps"))
        return lc_map(graph, up, LC_NONE);
    return lc_batch(build, width, LC_FROM(project_experts(build, "ffn_gate_exps", x, chosen), up));
}

static lc_id sum_experts(lc_build *build, lc_id outputs)
{
    lc_graph *graph = build->graph;
    uint64_t active = build->layer.active_experts;
    uint64_t elements = sm_div(lc_elements(graph, outputs), active);
    lc_id sum = lc_columns(graph, outputs, elements);
    for (uint64_t i = 1; i < sm_min(active, MAX_SUMMED_EXPERTS); i++)
        sum = lc_emit(graph, lc_map(graph, sum, lc_columns(graph, outputs, elements)));
    return active == 1 ? lc_copy(graph, sum) : sum;
}

static lc_id experts(lc_build *build, lc_id x, lc_id router_input)
{
    lc_graph *graph = build->graph;
    routing routed = route(build, router_input);
    bool narrowed = lc_has(build, "ffn_latent_down");
    x = lc_view(graph, narrowed ? lc_project(build, "ffn_latent_down", x, 0) : x);
    if (build->style->routes_input)
        x = lc_map(graph, lc_step(graph, sm_mul(lc_elements(graph, x), build->layer.active_experts), LC_FROM(x)),
                   routed.weights);
    lc_id outputs = project_experts(build, "ffn_down_exps", activate_experts(build, x, routed.chosen), routed.chosen);
    if (!build->style->routes_input)
        outputs = lc_map(graph, outputs, routed.weights);
    lc_id sum = sum_experts(build, lc_emit(graph, outputs));
    return narrowed ? lc_project(build, "ffn_latent_up", sum, 0) : sum;
}

/* Gemma 4 runs its experts beside a dense block, each with norms of its own. */
static lc_id beside_dense(lc_build *build, lc_id x, lc_id unnormed)
{
    lc_graph *graph = build->graph;
    lc_id dense = lc_norm(build, "post_ffw_norm_1", mlp(build, x, "ffn_up", "ffn_gate", "ffn_down"));
    lc_id router_input = lc_apply(graph, lc_map(graph, unnormed, LC_NONE), lc_weight(build, "ffn_gate_inp", ".scale"));
    lc_id routed = experts(build, lc_norm(build, "pre_ffw_norm_2", unnormed), router_input);
    return lc_map(graph, dense, lc_norm(build, "post_ffw_norm_2", routed));
}

lc_id lc_build_feed_forward(lc_build *build, lc_id x, lc_id unnormed)
{
    lc_graph *graph = build->graph;
    if (!build->layer.experts)
        return mlp(build, x, "ffn_up", "ffn_gate", "ffn_down");
    if (lc_has(build, "ffn_up"))
        return beside_dense(build, x, unnormed);
    lc_id routed = experts(build, x, x);
    if (!lc_has(build, "ffn_up_shexp"))
        return routed;
    lc_id shared = mlp(build, x, "ffn_up_shexp", "ffn_gate_shexp", "ffn_down_shexp");
    if (lc_has(build, "ffn_gate_inp_shexp"))
        shared = lc_map(graph, shared, lc_map(graph, lc_project(build, "ffn_gate_inp_shexp", x, 1), LC_NONE));
    return lc_map(graph, routed, shared);
}
