/* The element types of safetensors. */
#ifndef SM_FORMAT_DTYPE_H
#define SM_FORMAT_DTYPE_H

#include <stdbool.h>
#include <stddef.h>

typedef enum sm_dtype {
    SM_DTYPE_UNKNOWN,
    SM_DTYPE_BOOL,
    SM_DTYPE_F4,
    SM_DTYPE_F6_E2M3,
    SM_DTYPE_F6_E3M2,
    SM_DTYPE_U8,
    SM_DTYPE_I8,
    SM_DTYPE_F8_E5M2,
    SM_DTYPE_F8_E4M3,
    SM_DTYPE_F8_E8M0,
    SM_DTYPE_F8_E4M3FNUZ,
    SM_DTYPE_F8_E5M2FNUZ,
    SM_DTYPE_I16,
    SM_DTYPE_U16,
    SM_DTYPE_F16,
    SM_DTYPE_BF16,
    SM_DTYPE_I32,
    SM_DTYPE_U32,
    SM_DTYPE_F32,
    SM_DTYPE_C64,
    SM_DTYPE_F64,
    SM_DTYPE_I64,
    SM_DTYPE_U64,
    SM_DTYPE_COUNT
} sm_dtype;

/* As a header spells it: "BF16". */
const char *sm_dtype_name(sm_dtype dtype);
/* As torch spells it: "bfloat16". */
const char *sm_dtype_torch_name(sm_dtype dtype);
/* 0 for SM_DTYPE_UNKNOWN. */
unsigned sm_dtype_bits(sm_dtype dtype);
/* F16, BF16, F32 or F64: the types that an engine casts to its own. */
bool sm_dtype_is_wide_float(sm_dtype dtype);

/* Both give SM_DTYPE_UNKNOWN for any other name. */
sm_dtype sm_dtype_from_name(const char *name, size_t length);
sm_dtype sm_dtype_from_torch_name(const char *name);

#endif
