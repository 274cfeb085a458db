/* A reader of GGUF headers, versions 2 and 3, little-endian. A file is:
 *
 *   "GGUF", u32 version, u64 tensor count, u64 entry count
 *   entries:  string key, u32 type, value    (an array is u32 type, u64 count, then its elements)
 *   tensors:  string name, u32 rank, rank x u64 extent, u32 ggml type, u64 offset into the data
 *   padding to general.alignment (32 unless stated), then the tensors' data
 *
 * where a string is a u64 length and that many bytes. The header does not state its own length.
 *
 * The reader takes the file's bytes in order, in pieces of any size, and never needs one twice.
 * Of the vocabulary, which is most of a header, it keeps only the counts.
 * Messages do not name the file: the caller knows it. */
#ifndef SM_FORMAT_GGUF_H
#define SM_FORMAT_GGUF_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "format/ggml_type.h"
#include "servemem/core.h"

#define SM_GGUF_MAX_HEADER_BYTES (256U << 20)
#define SM_GGUF_MAX_ENTRIES 65536
#define SM_GGUF_MAX_TENSORS 131072
#define SM_GGUF_MAX_NAME_BYTES 512     /* of a key or a tensor's name; longer text is not kept */
#define SM_GGUF_MAX_KEPT_VALUES 4096   /* of one array; a longer one is only counted */
#define SM_GGUF_MAX_STRINGS (1U << 24) /* in all arrays together */

typedef struct sm_gguf_tensor {
    char *name;
    uint64_t type; /* ggml's number */
    uint64_t dimensions;
    uint64_t shape[4]; /* in ggml's order; 1 beyond `dimensions` */
    uint64_t bytes;
} sm_gguf_tensor;

/* A metadata entry worth keeping: text, or one number, or a number a layer. An array that is only
 * counted (strings, the tokenizer's tables) is kept as its length, under its key followed by "[]". */
typedef struct sm_gguf_fact {
    char *key;
    char *text; /* NULL for numbers */
    double *values;
    size_t value_count;
} sm_gguf_fact;

typedef struct sm_gguf_contents {
    char *file; /* its name, or its first split's; NULL when absent */
    sm_gguf_tensor *tensors;
    size_t tensor_count;
    sm_gguf_fact *facts;
    size_t fact_count;
} sm_gguf_contents;

typedef struct sm_gguf_reader sm_gguf_reader;

sm_status sm_gguf_reader_new(sm_gguf_reader **out, sm_error *error);
/* Takes the file's next bytes, from its very first. Bytes beyond the header are ignored. */
sm_status sm_gguf_reader_feed(sm_gguf_reader *reader, const void *bytes, size_t size, sm_error *error);
/* The fewest further bytes that the header can have: 0 once it is whole. It never overshoots, and
 * in a vocabulary it is about a third of what is left. */
uint64_t sm_gguf_reader_needs(const sm_gguf_reader *reader);
/* Checks that the header was whole and that its tensors lie within a file of `file_bytes` (0 when
 * that is not known), then moves what was read into `out`, under the name `file`. Call it once. */
sm_status sm_gguf_reader_finish(sm_gguf_reader *reader, const char *file, uint64_t file_bytes, sm_gguf_contents *out,
                                sm_error *error);
void sm_gguf_reader_free(sm_gguf_reader *reader);

/* Fails when two entries or two tensors have the same name. */
sm_status sm_gguf_check_names(const sm_gguf_contents *contents, sm_error *error);
/* Fills a zeroed `copy`, which is to be cleared also after a failure. */
sm_status sm_gguf_contents_copy(const sm_gguf_contents *contents, sm_gguf_contents *copy, sm_error *error);
/* Frees what `contents` holds and zeroes it. */
void sm_gguf_contents_clear(sm_gguf_contents *contents);
/* The entry "PREFIX.KEY", or "KEY" when `prefix` is NULL; NULL when there is none. */
const sm_gguf_fact *sm_gguf_find(const sm_gguf_contents *contents, const char *prefix, const char *key);
/* Its text, or "". */
const char *sm_gguf_text(const sm_gguf_contents *contents, const char *prefix, const char *key);
/* Value `index` of an array, or a lone number whatever `index` is, as a count: `fallback` when the
 * entry is absent, too short, negative or not a number. */
uint64_t sm_gguf_count(const sm_gguf_fact *fact, size_t index, uint64_t fallback);
uint64_t sm_gguf_tensor_elements(const sm_gguf_tensor *tensor);

#endif
