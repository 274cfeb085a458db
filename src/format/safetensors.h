/* Scanners for a safetensors header and for a shard index. Neither builds a tree.
 *
 * A file is an 8-byte little-endian length, that many bytes of JSON, then the tensors' data:
 *   {"NAME": {"dtype": "BF16", "shape": [2, 3], "data_offsets": [0, 12]}, "__metadata__": {...}}
 * As in the safetensors package, the offsets must tile the data exactly and agree with the shapes.
 *
 * Both scanners take their input in pieces of any size, and keep only an unfinished entry.
 * Messages do not name the file: the caller knows it. */
#ifndef SM_FORMAT_SAFETENSORS_H
#define SM_FORMAT_SAFETENSORS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "format/dtype.h"
#include "servemem/core.h"

#define SM_SAFETENSORS_MAX_HEADER_BYTES 100000000 /* the format's own limit */
#define SM_SAFETENSORS_MAX_NAME_BYTES 4096
#define SM_SAFETENSORS_MAX_RANK 32
#define SM_SAFETENSORS_MAX_TENSORS 1000000 /* in one file */
#define SM_SHARD_INDEX_MAX_BYTES 200000000
#define SM_SHARD_INDEX_MAX_SHARDS 10000

/* Valid during the callback only. */
typedef struct sm_tensor {
    const char *name; /* terminated */
    size_t name_length;
    sm_dtype dtype;
    size_t rank;
    const uint64_t *shape;
    uint64_t elements;
    uint64_t bytes;
} sm_tensor;

typedef sm_status (*sm_tensor_callback)(void *context, const sm_tensor *tensor, sm_error *error);

typedef struct sm_safetensors sm_safetensors;

sm_status sm_safetensors_new(sm_tensor_callback callback, void *context, sm_safetensors **out, sm_error *error);
/* Takes the file's next bytes, from its very first. Bytes beyond the header are ignored. */
sm_status sm_safetensors_feed(sm_safetensors *scanner, const void *bytes, size_t size, sm_error *error);
/* The offset at which the header ends: 8 until the length has been fed, then 8 + the length. */
uint64_t sm_safetensors_header_end(const sm_safetensors *scanner);
/* Checks that the header was whole and that its tensors fill a file of `file_bytes`.
 * Pass 0 when the file's size is not known. */
sm_status sm_safetensors_finish(sm_safetensors *scanner, uint64_t file_bytes, sm_error *error);
void sm_safetensors_free(sm_safetensors *scanner);

/* model.safetensors.index.json. The callback gets each shard's name once, as soon as it is seen.
 * A name that is absolute or has a ".." step is an error. */
typedef sm_status (*sm_shard_callback)(void *context, const char *shard, sm_error *error);

typedef struct sm_shard_index sm_shard_index;

sm_status sm_shard_index_new(sm_shard_callback callback, void *context, sm_shard_index **out, sm_error *error);
sm_status sm_shard_index_feed(sm_shard_index *index, const void *bytes, size_t size, sm_error *error);
/* Checks that the index was whole and named a shard. */
sm_status sm_shard_index_finish(sm_shard_index *index, sm_error *error);
void sm_shard_index_free(sm_shard_index *index);

#endif
