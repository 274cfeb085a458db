/* A reader of ONNX models that sums the initializers without looking at their bytes.
 *
 * A model is one protobuf message (onnx.proto): fields of a varint tag and a varint, a fixed-size
 * value, or a length and that many bytes. Weights lie among the fields, so the reader says how much
 * its caller may leave out. Messages do not name the file: the caller knows it. */
#ifndef SM_FORMAT_ONNX_H
#define SM_FORMAT_ONNX_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "servemem/core.h"

#define SM_ONNX_MAX_DEPTH 64
#define SM_ONNX_MAX_GRAPH_BYTES (32U << 20) /* of tags, numbers and names; not of what is passed over */
#define SM_ONNX_MAX_PACKED_WEIGHTS 32768
#define SM_ONNX_TYPE_COUNT 29

/* What a graph holds. Sums saturate. */
typedef struct sm_onnx_totals {
    uint64_t parameters[SM_ONNX_TYPE_COUNT]; /* by TensorProto.DataType, packed weights unpacked */
    uint64_t bytes[SM_ONNX_TYPE_COUNT];
    /* The cache of one sequence, from the graph's inputs. */
    uint64_t cache_inputs;
    uint64_t cache_type;
    uint64_t token_bytes;         /* for each token of the context */
    uint64_t encoder_token_bytes; /* for each position of the encoder's output */
    uint64_t state_bytes;
} sm_onnx_totals;

typedef struct sm_onnx_reader sm_onnx_reader;

/* The type's name as safetensors would spell it, or NULL for one that has no fixed size. */
const char *sm_onnx_type_name(uint64_t type);

/* What is read is added to `totals`, which several readers may share. */
sm_status sm_onnx_reader_new(sm_onnx_totals *totals, sm_onnx_reader **out, sm_error *error);
/* Takes the file's next bytes, from its very first. */
sm_status sm_onnx_reader_feed(sm_onnx_reader *reader, const void *bytes, size_t size, sm_error *error);
/* Passes over bytes of no interest, and returns how many: the caller must not feed those. */
uint64_t sm_onnx_reader_skip(sm_onnx_reader *reader);
/* Checks that a whole graph was read and that it ends with a file of `file_bytes`. */
sm_status sm_onnx_reader_finish(sm_onnx_reader *reader, uint64_t file_bytes, sm_error *error);
void sm_onnx_reader_free(sm_onnx_reader *reader);

/* Adds the cache inputs found in the last bytes of a model, where they follow the weights. */
void sm_onnx_scan_tail(const void *bytes, size_t size, sm_onnx_totals *totals);

#endif
