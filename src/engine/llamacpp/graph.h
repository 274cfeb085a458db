/* A skeleton of ggml's compute graph: the sizes of tensors and who reads them, without the data.
 *
 * Nodes are named by index. LC_NONE stands for an absent one, such as a bias that the model lacks,
 * and every function accepts it. When memory runs out, `failed` is set and all give LC_NONE. */
#ifndef SM_ENGINE_LLAMACPP_GRAPH_H
#define SM_ENGINE_LLAMACPP_GRAPH_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define LC_MAX_GPUS 16      /* llama_max_devices */
#define LC_HOST LC_MAX_GPUS /* devices are the GPUs by index, then the host */
#define LC_DEVICES (LC_MAX_GPUS + 1)
#define LC_NO_DEVICE (-1)
#define LC_MAX_SOURCES 7
#define LC_NONE 0U

typedef uint32_t lc_id;

typedef enum lc_node_kind {
    LC_INPUT,       /* filled by the host for each batch */
    LC_WEIGHT,      /* lives in a model buffer */
    LC_CACHE,       /* lives in a KV or state buffer */
    LC_VIEW,        /* computes nothing */
    LC_STEP,        /* needs room of its own, unless it has a root to write into */
    LC_ELEMENTWISE, /* may overwrite a source of its size that nothing else will read */
} lc_node_kind;

typedef struct lc_node {
    lc_node_kind kind;
    int device;
    uint64_t elements;
    uint64_t bytes;
    uint64_t batch; /* rows, by which a GPU judges whether host weights are worth fetching */
    lc_id root;     /* the tensor whose memory it shares */
    lc_id sources[LC_MAX_SOURCES];
    bool kept;      /* an output: never freed or overwritten */
    bool host_only; /* the GPU has no kernel for it */

    /* Working state of the passes. */
    bool placed;
    lc_id reached_from;
    lc_id next_copy; /* its copies on other devices, as a list */
    uint32_t readers;
    uint32_t views;
    bool live;
    uint64_t offset;
} lc_node;

typedef struct lc_ids {
    lc_id *items;
    size_t count;
    size_t capacity;
} lc_ids;

typedef struct lc_graph {
    lc_node *nodes;
    size_t count;
    size_t capacity;
    lc_ids steps;  /* in the order in which they run */
    lc_ids leaves; /* in the order in which they were first read */
    bool failed;
} lc_graph;

/* A list of sources, for the functions below. */
#define LC_FROM(...) ((const lc_id[LC_MAX_SOURCES]){__VA_ARGS__})

void lc_graph_free(lc_graph *graph);
/* Sets `failed` when the list cannot grow. */
void lc_graph_append(lc_graph *graph, lc_ids *list, lc_id id);
lc_id lc_graph_add(lc_graph *graph, lc_node node);
uint64_t lc_elements(const lc_graph *graph, lc_id id);

lc_id lc_input(lc_graph *graph, uint64_t elements, unsigned element_bytes);
/* A weight or a cache. */
lc_id lc_stored(lc_graph *graph, lc_node_kind kind, uint64_t elements, uint64_t bytes, int device);
/* A step that yields 32-bit elements. */
lc_id lc_step(lc_graph *graph, uint64_t elements, const lc_id *sources);
/* A step as large as `x`, which cannot work in place: a copy, a layer norm. */
lc_id lc_copy(lc_graph *graph, lc_id x);
lc_id lc_to_half(lc_graph *graph, lc_id x);
/* An element-wise step on `x`, with `other` as a second operand or LC_NONE. */
lc_id lc_map(lc_graph *graph, lc_id x, lc_id other);
/* The same, but no step at all when `other` is absent. */
lc_id lc_apply(lc_graph *graph, lc_id x, lc_id other);
/* The whole of `x` in another shape. The allocator lets no step overwrite a view. */
lc_id lc_view(lc_graph *graph, lc_id x);
/* Some columns of `x`: their rows lie apart, so that a copy takes the room of all of `x`. */
lc_id lc_columns(lc_graph *graph, lc_id x, uint64_t elements);
/* A contiguous run of `x`. */
lc_id lc_rows(lc_graph *graph, lc_id x, uint64_t elements);
/* A step that writes into the memory of `target`. */
lc_id lc_write(lc_graph *graph, lc_id target, lc_id value, lc_id index);

/* Each of these returns `id`. */
lc_id lc_keep(lc_graph *graph, lc_id id);
lc_id lc_batched(lc_graph *graph, lc_id id, uint64_t rows);
lc_id lc_pin(lc_graph *graph, lc_id id, int device);
/* Puts `id` next in the order of steps, after whatever it needs, depth first and left to right
 * (ggml_build_forward_expand). The order decides the lifetimes, and so the buffer's size. */
lc_id lc_emit(lc_graph *graph, lc_id id);

#endif
