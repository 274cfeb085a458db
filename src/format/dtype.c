#include "format/dtype.h"

#include <string.h>

static const struct {
    const char *name;
    const char *torch_name;
    unsigned bits;
} DTYPES[SM_DTYPE_COUNT] = {
    [SM_DTYPE_UNKNOWN] = {"", "", 0},
    [SM_DTYPE_BOOL] = {"BOOL", "bool", 8},
    [SM_DTYPE_F4] = {"F4", "float4_e2m1fn_x2", 4},
    [SM_DTYPE_F6_E2M3] = {"F6_E2M3", "float6_e2m3fn", 6},
    [SM_DTYPE_F6_E3M2] = {"F6_E3M2", "float6_e3m2fn", 6},
    [SM_DTYPE_U8] = {"U8", "uint8", 8},
    [SM_DTYPE_I8] = {"I8", "int8", 8},
    [SM_DTYPE_F8_E5M2] = {"F8_E5M2", "float8_e5m2", 8},
    [SM_DTYPE_F8_E4M3] = {"F8_E4M3", "float8_e4m3fn", 8},
    [SM_DTYPE_F8_E8M0] = {"F8_E8M0", "float8_e8m0fnu", 8},
    [SM_DTYPE_F8_E4M3FNUZ] = {"F8_E4M3FNUZ", "float8_e4m3fnuz", 8},
    [SM_DTYPE_F8_E5M2FNUZ] = {"F8_E5M2FNUZ", "float8_e5m2fnuz", 8},
    [SM_DTYPE_I16] = {"I16", "int16", 16},
    [SM_DTYPE_U16] = {"U16", "uint16", 16},
    [SM_DTYPE_F16] = {"F16", "float16", 16},
    [SM_DTYPE_BF16] = {"BF16", "bfloat16", 16},
    [SM_DTYPE_I32] = {"I32", "int32", 32},
    [SM_DTYPE_U32] = {"U32", "uint32", 32},
    [SM_DTYPE_F32] = {"F32", "float32", 32},
    [SM_DTYPE_C64] = {"C64", "complex64", 64},
    [SM_DTYPE_F64] = {"F64", "float64", 64},
    [SM_DTYPE_I64] = {"I64", "int64", 64},
    [SM_DTYPE_U64] = {"U64", "uint64", 64},
};

const char *sm_dtype_name(sm_dtype dtype)
{
    return DTYPES[dtype].name;
}

const char *sm_dtype_torch_name(sm_dtype dtype)
{
    return DTYPES[dtype].torch_name;
}

unsigned sm_dtype_bits(sm_dtype dtype)
{
    return DTYPES[dtype].bits;
}

bool sm_dtype_is_wide_float(sm_dtype dtype)
{
    return dtype == SM_DTYPE_F16 || dtype == SM_DTYPE_BF16 || dtype == SM_DTYPE_F32 || dtype == SM_DTYPE_F64;
}

sm_dtype sm_dtype_from_name(const char *name, size_t length)
{
    for (int i = 1; length && i < SM_DTYPE_COUNT; i++) {
        const char *known = DTYPES[i].name;
        if (known[0] == name[0] && strlen(known) == length && memcmp(known, name, length) == 0)
            return (sm_dtype)i;
    }
    return SM_DTYPE_UNKNOWN;
}

sm_dtype sm_dtype_from_torch_name(const char *name)
{
    static const char prefix[] = "torch.";
    if (strncmp(name, prefix, sizeof prefix - 1) == 0)
        name += sizeof prefix - 1;
    for (int i = 1; i < SM_DTYPE_COUNT; i++)
        if (strcmp(DTYPES[i].torch_name, name) == 0)
            return (sm_dtype)i;
    return SM_DTYPE_UNKNOWN;
}
