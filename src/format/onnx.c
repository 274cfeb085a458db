#include "format/onnx.h"

#include <stdlib.h>
#include <string.h>

#include "base/arith.h"
#include "base/error.h"

#define NAME_BYTES 256 /* kept of a name; the rest is passed over */
#define PACKED_SLOTS ((size_t)2 * SM_ONNX_MAX_PACKED_WEIGHTS)

/* TensorProto.DataType (onnx 1.24, onnx/onnx.proto). */
static const struct {
    const char *name;
    unsigned bits;
} TYPES[SM_ONNX_TYPE_COUNT] = {
    [1] = {"F32", 32},     [2] = {"U8", 8},       [3] = {"I8", 8},       [4] = {"U16", 16},     [5] = {"I16", 16},
    [6] = {"I32", 32},     [7] = {"I64", 64},     [9] = {"BOOL", 8},     [10] = {"F16", 16},    [11] = {"F64", 64},
    [12] = {"U32", 32},    [13] = {"U64", 64},    [14] = {"C64", 64},    [15] = {"C128", 128},  [16] = {"BF16", 16},
    [17] = {"F8_E4M3", 8}, [18] = {"F8_E4M3", 8}, [19] = {"F8_E5M2", 8}, [20] = {"F8_E5M2", 8}, [21] = {"U4", 4},
    [22] = {"I4", 4},      [23] = {"F4", 4},      [24] = {"F8_E8M0", 8}, [25] = {"U2", 2},      [26] = {"I2", 2},
    [27] = {"F6_E2M3", 6}, [28] = {"F6_E3M2", 6},
};
enum { TYPE_STRING = 8 };

/* The messages, and the strings in them, that lead to a weight or to a cache input. */
typedef enum kind {
    IGNORED,
    MODEL,
    GRAPH,
    SUBGRAPH,
    NODE,
    ATTRIBUTE,
    TENSOR,
    EXTENTS,
    INPUT,
    TYPE,
    TENSOR_TYPE,
    SHAPE,
    DIMENSION,
    NAME, /* this and the rest are text */
    NODE_INPUT,
    OPERATOR,
} kind;

static const struct {
    kind parent;
    unsigned field;
    kind child;
} CHILDREN[] = {
    {MODEL, 7, GRAPH},       {GRAPH, 1, NODE},      {GRAPH, 5, TENSOR},       {GRAPH, 11, INPUT},
    {SUBGRAPH, 1, NODE},     {SUBGRAPH, 5, TENSOR}, {NODE, 1, NODE_INPUT},    {NODE, 4, OPERATOR},
    {NODE, 5, ATTRIBUTE},    {ATTRIBUTE, 1, NAME},  {ATTRIBUTE, 6, SUBGRAPH}, {TENSOR, 1, EXTENTS},
    {TENSOR, 8, NAME},       {INPUT, 1, NAME},      {INPUT, 2, TYPE},         {TYPE, 1, TENSOR_TYPE},
    {TENSOR_TYPE, 2, SHAPE}, {SHAPE, 1, DIMENSION},
};

typedef enum step { STEP_TAG, STEP_NUMBER, STEP_LENGTH, STEP_SKIP } step;

typedef struct packed_weight {
    uint64_t name_hash; /* 0 in a free slot */
    uint64_t per_byte;
} packed_weight;

struct sm_onnx_reader {
    sm_onnx_totals *totals;
    uint64_t offset, graph_bytes;
    struct {
        kind kind;
        uint64_t end;
    } stack[SM_ONNX_MAX_DEPTH];
    size_t depth;
    step step;
    uint64_t field;
    uint64_t varint;
    unsigned varint_shift;
    uint64_t skip_end;
    bool has_graph;

    /* The tensor, input or node that is being read. */
    char name[NAME_BYTES];
    size_t name_length;
    uint64_t type;
    uint64_t elements;
    uint64_t extent;
    uint64_t free_extents;
    struct {
        uint64_t input_hashes[2];
        size_t inputs;
        size_t weight_input; /* counted from 1; 0 when the operator packs nothing */
        uint64_t bits;
    } node;

    packed_weight *packed;
    size_t packed_count;
};

const char *sm_onnx_type_name(uint64_t type)
{
    return type < SM_ONNX_TYPE_COUNT ? TYPES[type].name : NULL;
}

static sm_status malformed(const sm_onnx_reader *reader, const char *what, sm_error *error)
{
    return sm_fail(error, SM_ERROR_INPUT, "not a valid ONNX model (%s at byte %llu)", what,
                   (unsigned long long)reader->offset);
}

static uint64_t hash_name(const sm_onnx_reader *reader)
{
    uint64_t hash = 0xcbf29ce484222325U; /* FNV-1a */
    for (size_t i = 0; i < reader->name_length; i++) {
        hash = (hash ^ (unsigned char)reader->name[i]) * 0x100000001b3U;
    }
    return hash | 1U;
}

static packed_weight *find_packed(const sm_onnx_reader *reader, uint64_t hash)
{
    size_t slot = (hash >> 1U) % PACKED_SLOTS;
    while (reader->packed[slot].name_hash != 0 && reader->packed[slot].name_hash != hash) {
        slot = (slot + 1) % PACKED_SLOTS;
    }
    return &reader->packed[slot];
}

/* ONNX Runtime's block-quantised operators keep several weights in each byte of a U8 tensor. */
static sm_status close_node(sm_onnx_reader *reader, sm_error *error)
{
    size_t input = reader->node.weight_input;
    if (input == 0 || input > reader->node.inputs || reader->node.bits - 1 >= 7) {
        return SM_OK;
    }
    if (!reader->packed && !(reader->packed = calloc(PACKED_SLOTS, sizeof *reader->packed))) {
        return sm_fail_memory(error);
    }
    uint64_t hash = reader->node.input_hashes[input - 1];
    packed_weight *slot = find_packed(reader, hash);
    if (slot->name_hash == 0 && ++reader->packed_count > SM_ONNX_MAX_PACKED_WEIGHTS) {
        return malformed(reader, "too many quantised weights", error);
    }
    *slot = (packed_weight){hash, 8 / reader->node.bits};
    return SM_OK;
}

static uint64_t stored_bytes(const sm_onnx_reader *reader)
{
    uint64_t bits = sm_mul(reader->elements, TYPES[reader->type].bits);
    return bits == UINT64_MAX ? bits : sm_ceil_div(bits, 8);
}

static sm_status close_tensor(sm_onnx_reader *reader, sm_error *error)
{
    if (reader->type == TYPE_STRING) {
        return SM_OK;
    }
    if (!sm_onnx_type_name(reader->type)) {
        return malformed(reader, "a tensor of an unknown type", error);
    }
    uint64_t parameters = reader->elements;
    if (reader->packed && TYPES[reader->type].bits == 8) {
        parameters = sm_mul(parameters, sm_max(1, find_packed(reader, hash_name(reader))->per_byte));
    }
    sm_onnx_totals *totals = reader->totals;
    totals->parameters[reader->type] = sm_add(totals->parameters[reader->type], parameters);
    totals->bytes[reader->type] = sm_add(totals->bytes[reader->type], stored_bytes(reader));
    return totals->bytes[reader->type] == UINT64_MAX ? malformed(reader, "an absurd shape", error) : SM_OK;
}

/* Exporters call them past_key_values.0.key, past_conv.0, cache.layers.0.keys, ... */
static bool is_cache_name(const char *name, size_t length)
{
    static const char *const PREFIXES[] = {"past_",       "cache.",       "cache_params.",
                                           "input.past_", "input.cache.", "input.cache_params."};
    for (size_t i = 0; i < sizeof PREFIXES / sizeof *PREFIXES; i++) {
        if (length >= strlen(PREFIXES[i]) && memcmp(name, PREFIXES[i], strlen(PREFIXES[i])) == 0) {
            return true;
        }
    }
    return false;
}

/* One free extent is the batch; a second is the sequence. */
static void close_input(sm_onnx_reader *reader)
{
    bool is_scalar = reader->free_extents == 0 && reader->elements == 1;
    if (!is_cache_name(reader->name, reader->name_length) || !sm_onnx_type_name(reader->type) || is_scalar) {
        return;
    }
    sm_onnx_totals *totals = reader->totals;
    uint64_t *sum = &totals->state_bytes;
    if (reader->free_extents >= 2) {
        bool cross = strstr(reader->name, ".encoder.") || strstr(reader->name, ".cross_attention");
        sum = cross ? &totals->encoder_token_bytes : &totals->token_bytes;
    }
    if (totals->cache_inputs++ == 0 || sum == &totals->token_bytes) {
        totals->cache_type = reader->type;
    }
    *sum = sm_add(*sum, stored_bytes(reader));
}

static sm_status close_field(sm_onnx_reader *reader, kind closed, sm_error *error)
{
    if (closed == TENSOR) {
        return close_tensor(reader, error);
    }
    if (closed == NODE) {
        return close_node(reader, error);
    }
    if (closed == INPUT) {
        close_input(reader);
    } else if (closed == DIMENSION) {
        reader->elements = sm_mul(reader->elements, sm_max(reader->extent, 1));
        reader->free_extents += reader->extent == 0;
    } else if (closed == NODE_INPUT && reader->node.inputs < 2) {
        reader->node.input_hashes[reader->node.inputs++] = hash_name(reader);
    } else if (closed == OPERATOR && strcmp(reader->name, "MatMulNBits") == 0) {
        reader->node.weight_input = 2;
    } else if (closed == OPERATOR && strcmp(reader->name, "GatherBlockQuantized") == 0) {
        reader->node.weight_input = 1;
    }
    return SM_OK;
}

/* Leaves each message that ends here. */
static sm_status close_ended(sm_onnx_reader *reader, sm_error *error)
{
    if (reader->step == STEP_SKIP && reader->offset == reader->skip_end) {
        reader->step = STEP_TAG;
    }
    while (reader->offset >= reader->stack[reader->depth].end) {
        if (reader->step != STEP_TAG || reader->varint_shift != 0 || reader->depth == 0) {
            return malformed(reader, "a field that outruns its message", error);
        }
        SM_TRY(close_field(reader, reader->stack[reader->depth--].kind, error));
    }
    return SM_OK;
}

static void begin(sm_onnx_reader *reader, kind opened)
{
    if (opened >= NAME || opened == TENSOR || opened == INPUT) {
        reader->name[0] = '\0';
        reader->name_length = 0;
    }
    if (opened == TENSOR || opened == INPUT) {
        reader->type = reader->free_extents = 0;
        reader->elements = 1;
    } else if (opened == NODE) {
        memset(&reader->node, 0, sizeof reader->node);
        reader->node.bits = 4;
    }
    reader->extent = 0;
    reader->has_graph |= opened == GRAPH;
}

static sm_status open_field(sm_onnx_reader *reader, uint64_t length, bool nested, sm_error *error)
{
    uint64_t end = sm_add(reader->offset, length);
    if (end > reader->stack[reader->depth].end || end == UINT64_MAX) {
        return malformed(reader, "a field that outruns its message", error);
    }
    for (size_t i = 0; nested && i < sizeof CHILDREN / sizeof *CHILDREN; i++) {
        if (CHILDREN[i].parent != reader->stack[reader->depth].kind || CHILDREN[i].field != reader->field) {
            continue;
        }
        if (reader->depth + 1 == SM_ONNX_MAX_DEPTH) {
            return malformed(reader, "graphs nested too deeply", error);
        }
        reader->stack[++reader->depth].kind = CHILDREN[i].child;
        reader->stack[reader->depth].end = end;
        reader->step = STEP_TAG;
        begin(reader, CHILDREN[i].child);
        return SM_OK;
    }
    reader->step = STEP_SKIP;
    reader->skip_end = end;
    return SM_OK;
}

static void take_number(sm_onnx_reader *reader, uint64_t value)
{
    kind parent = reader->stack[reader->depth].kind;
    if (parent == EXTENTS || (parent == TENSOR && reader->field == 1)) {
        reader->elements = sm_mul(reader->elements, value);
    } else if ((parent == TENSOR && reader->field == 2) || (parent == TENSOR_TYPE && reader->field == 1)) {
        reader->type = value;
    } else if (parent == DIMENSION && reader->field == 1) {
        reader->extent = value > INT64_MAX ? 0 : value; /* some exporters write -1 for "any" */
    } else if (parent == ATTRIBUTE && reader->field == 3 && strcmp(reader->name, "bits") == 0) {
        reader->node.bits = value;
    }
    reader->step = STEP_TAG;
}

static sm_status take_varint(sm_onnx_reader *reader, uint64_t value, sm_error *error)
{
    enum { WIRE_VARINT = 0, WIRE_64_BITS = 1, WIRE_LENGTH = 2, WIRE_32_BITS = 5 };
    if (reader->step == STEP_NUMBER || reader->stack[reader->depth].kind == EXTENTS) {
        take_number(reader, value);
        return SM_OK;
    }
    if (reader->step == STEP_LENGTH) {
        return open_field(reader, value, true, error);
    }
    uint64_t wire = value & 7U;
    reader->field = value >> 3U;
    if (reader->field != 0 && (wire == WIRE_64_BITS || wire == WIRE_32_BITS)) {
        return open_field(reader, wire == WIRE_64_BITS ? 8 : 4, false, error);
    }
    if (reader->field == 0 || (wire != WIRE_VARINT && wire != WIRE_LENGTH)) {
        return malformed(reader, "a bad tag", error);
    }
    reader->step = wire == WIRE_VARINT ? STEP_NUMBER : STEP_LENGTH;
    return SM_OK;
}

static sm_status take_byte(sm_onnx_reader *reader, unsigned char byte, sm_error *error)
{
    reader->offset++;
    if (++reader->graph_bytes > SM_ONNX_MAX_GRAPH_BYTES)
        return sm_fail(error, SM_ERROR_INPUT, "the ONNX graph is over the limit of %s without its weights",
                       sm_size_text(SM_ONNX_MAX_GRAPH_BYTES).text);
    if (reader->stack[reader->depth].kind >= NAME) {
        if (reader->name_length + 1 < NAME_BYTES) {
            reader->name[reader->name_length++] = (char)byte;
            reader->name[reader->name_length] = '\0';
        }
        return SM_OK;
    }
    if (reader->varint_shift > 63) {
        return malformed(reader, "an endless number", error);
    }
    reader->varint |= (uint64_t)(byte & 0x7fU) << reader->varint_shift;
    reader->varint_shift += 7;
    if (byte & 0x80U) {
        return SM_OK;
    }
    uint64_t value = reader->varint;
    reader->varint = reader->varint_shift = 0;
    return take_varint(reader, value, error);
}

static void start(sm_onnx_reader *reader, kind outermost, sm_onnx_totals *totals)
{
    *reader = (sm_onnx_reader){.totals = totals, .stack = {{outermost, UINT64_MAX}}};
}

sm_status sm_onnx_reader_new(sm_onnx_totals *totals, sm_onnx_reader **out, sm_error *error)
{
    if (!(*out = malloc(sizeof **out))) {
        return sm_fail_memory(error);
    }
    start(*out, MODEL, totals);
    return SM_OK;
}

sm_status sm_onnx_reader_feed(sm_onnx_reader *reader, const void *bytes, size_t size, sm_error *error)
{
    SM_TRY(close_ended(reader, error)); /* what ended with a skip */
    for (size_t at = 0; at < size;) {
        if (reader->step == STEP_SKIP) {
            uint64_t passed = sm_min(reader->skip_end - reader->offset, size - at);
            reader->offset += passed;
            at += passed;
        } else {
            SM_TRY(take_byte(reader, ((const unsigned char *)bytes)[at++], error));
        }
        SM_TRY(close_ended(reader, error));
    }
    return SM_OK;
}

uint64_t sm_onnx_reader_skip(sm_onnx_reader *reader)
{
    uint64_t passed = reader->step == STEP_SKIP ? reader->skip_end - reader->offset : 0;
    reader->offset += passed;
    return passed;
}

sm_status sm_onnx_reader_finish(sm_onnx_reader *reader, uint64_t file_bytes, sm_error *error)
{
    SM_TRY(close_ended(reader, error));
    if (reader->offset != file_bytes || reader->depth != 0 || reader->step != STEP_TAG || reader->varint_shift != 0) {
        return sm_fail(error, SM_ERROR_INPUT, "the ONNX model is cut short at %llu bytes; download it again",
                       (unsigned long long)file_bytes);
    }
    return reader->has_graph ? SM_OK : malformed(reader, "no graph", error);
}

void sm_onnx_reader_free(sm_onnx_reader *reader)
{
    if (reader) {
        free(reader->packed);
        free(reader);
    }
}

/* The length of the graph input that starts at `bytes` if it is a cache's, else 0. */
static size_t cache_input_length(const unsigned char *bytes, size_t size)
{
    enum { INPUT_TAG = 0x5a, NAME_TAG = 0x0a };
    if (size < 8 || bytes[0] != INPUT_TAG) {
        return 0;
    }
    size_t head = bytes[1] & 0x80U ? 3 : 2;
    size_t length = head + (bytes[1] & 0x7fU) + (head == 3 ? (size_t)bytes[2] << 7U : 0);
    bool plausible = length <= size && length > head + 2 && bytes[head] == NAME_TAG;
    return plausible && is_cache_name((const char *)bytes + head + 2, length - head - 2) ? length : 0;
}

void sm_onnx_scan_tail(const void *bytes, size_t size, sm_onnx_totals *totals)
{
    const unsigned char *tail = bytes;
    for (size_t at = 0; at < size;) {
        size_t length = cache_input_length(tail + at, size - at);
        if (length != 0) {
            sm_onnx_reader reader;
            sm_error ignored; /* bytes of a weight that only looked like an input */
            start(&reader, GRAPH, totals);
            (void)sm_onnx_reader_feed(&reader, tail + at, length, &ignored);
            free(reader.packed);
        }
        at += sm_max(length, 1);
    }
}
