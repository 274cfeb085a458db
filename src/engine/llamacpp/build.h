/* Building the graph of a model's largest batch, as the engine reserves it.
 *
 * One builder serves all architectures: a block's tensors say which parts it has, and `lc_style` holds the few things
 * that they cannot say. Steps that always work in place, such as a scaling or a soft cap, are left out. */
#ifndef SM_ENGINE_LLAMACPP_BUILD_H
#define SM_ENGINE_LLAMACPP_BUILD_H

#include "engine/llamacpp/context.h"
#include "engine/llamacpp/style.h"

/* What all layers on one cache, the full or the sliding, read. */
typedef struct lc_cache_inputs {
    lc_id mask, key_cells, value_cells, key_rotation, value_rotation;
} lc_cache_inputs;

typedef struct lc_build {
    lc_graph *graph;
    const lc_context *context;
    const lc_weights *weights;
    const lc_style *style;
    bool pins_norms;     /* each norm runs on its block's device, whatever is next to it */
    bool unfused_deltas; /* the gated delta rule is spelt out in plain steps */

    int64_t block; /* being built, or SM_NO_LAYER */
    sm_layer layer;
    uint64_t rows; /* the batch's tokens, until only its outputs are left */

    lc_id positions, output_rows, state_rows, temperature, layer_inputs;
    lc_cache_inputs caches[2];
} lc_build;

/* build.c. `stem` names a tensor of the current block, without ".weight". */
bool lc_has(const lc_build *build, const char *stem);
/* Outputs of a matrix, or elements of a vector; `fallback` when the file lacks it. */
uint64_t lc_width(const lc_build *build, const char *stem, uint64_t fallback);
lc_id lc_weight(lc_build *build, const char *stem, const char *suffix);
/* `rows` rows of `width` elements, made from `sources`. */
lc_id lc_batch(lc_build *build, uint64_t width, const lc_id *sources);
/* A product with a matrix, and its bias if it has one. */
lc_id lc_project(lc_build *build, const char *stem, lc_id x, uint64_t fallback_width);
lc_id lc_norm(lc_build *build, const char *stem, lc_id x);
/* The same, but nothing when the file lacks that norm. */
lc_id lc_norm_if_any(lc_build *build, const char *stem, lc_id x);
/* Keeps the rows that give an output. The caller then sets `rows`. */
lc_id lc_gather(lc_build *build, lc_id x);
/* A cache or state tensor of the current block. */
lc_id lc_cache(lc_build *build, uint64_t bytes);

/* The parts of a block, each in the file of its name. They take a normed input. */
lc_id lc_build_attention(lc_build *build, lc_id x);
lc_id lc_build_recurrent(lc_build *build, lc_id x);
/* `unnormed` is what `x` was made from. */
lc_id lc_build_feed_forward(lc_build *build, lc_id x, lc_id unnormed);

/* build_gemma.c: per-layer embeddings, and Gemma 3n's four residual streams. */
void lc_build_layer_inputs(lc_build *build, lc_id embedded);
lc_id lc_build_layer_input(lc_build *build, lc_id x, bool gathered);
lc_id lc_build_streams_start(lc_build *build, lc_id x);
lc_id lc_build_streams_block(lc_build *build, lc_id streams);
lc_id lc_build_streams_end(lc_build *build, lc_id streams);

/* build_model.c: the whole graph. Needs the first six fields. */
void lc_build_model(lc_build *build);

#endif
