/* The element types of ggml, by the numbers that GGUF files store. */
#ifndef SM_FORMAT_GGML_TYPE_H
#define SM_FORMAT_GGML_TYPE_H

#include <stdint.h>

enum {
    SM_GGML_F32 = 0,
    SM_GGML_F16 = 1,
    SM_GGML_Q4_0 = 2,
    SM_GGML_Q8_0 = 8,
    SM_GGML_I32 = 26,
    SM_GGML_I64 = 27,
    SM_GGML_BF16 = 30,
    SM_GGML_TYPE_COUNT = 44 /* one more than the highest number; some below it are retired */
};

/* Elements are stored in blocks; a plain type has blocks of one. */
typedef struct sm_ggml_type {
    const char *name; /* upper case: "Q4_K" */
    uint32_t block_elements;
    uint32_t block_bytes;
} sm_ggml_type;

/* NULL for a number that is retired or unknown. */
const sm_ggml_type *sm_ggml_type_of(uint64_t number);
/* The number of a name in any letter case, or -1. */
int sm_ggml_type_named(const char *name);
/* Bytes of `elements`, rounded up to whole blocks; saturates. 0 for an unknown type. */
uint64_t sm_ggml_bytes(uint64_t number, uint64_t elements);

#endif
