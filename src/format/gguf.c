/* The reader is a chain of steps. Each asks for the next field's bytes and names the step that takes them. */
#include "format/gguf.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/arith.h"
#include "base/buf.h"
#include "base/text.h"

enum { U8, I8, U16, I16, U32, I32, F32, BOOL, STRING, ARRAY, U64, I64, F64, VALUE_TYPES };
static const uint8_t value_bytes[VALUE_TYPES] = {1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};

#define MAX_ALL_KEPT_VALUES (1U << 20)
#define LEAST_ENTRY_BYTES 14  /* a key of one byte, a type, one byte */
#define LEAST_TENSOR_BYTES 25 /* a name of one byte and no extents */

typedef sm_status (*step)(sm_gguf_reader *reader, const uint8_t *field, sm_error *error);

struct sm_gguf_reader {
    step next;     /* NULL once the header is whole */
    uint64_t skip; /* bytes to pass over before the field */
    size_t want, have;
    uint8_t field[SM_GGUF_MAX_NAME_BYTES];
    uint64_t offset;
    bool failed;

    uint64_t entries_left, tensors_left, elements_left; /* not yet begun */
    uint32_t element_type;
    uint64_t strings, kept_values;
    uint64_t data_bytes;
    uint64_t offset_bits; /* of all tensors together, to check their alignment */

    sm_gguf_contents contents;
    size_t fact_capacity, tensor_capacity;
};

static sm_status next_item(sm_gguf_reader *reader, const uint8_t *field, sm_error *error);

static uint64_t little_endian(const uint8_t *bytes, size_t size)
{
    uint64_t value = 0;
    while (size--)
        value = value << 8 | bytes[size];
    return value;
}

static double number(const uint8_t *bytes, uint32_t type)
{
    union {
        uint64_t bits;
        double real;
    } wide = {little_endian(bytes, value_bytes[type])};
    union {
        uint32_t bits;
        float real;
    } narrow = {(uint32_t)wide.bits};
    switch (type) {
    case I8:
        return (int8_t)wide.bits;
    case I16:
        return (int16_t)wide.bits;
    case I32:
        return (int32_t)wide.bits;
    case I64:
        return (double)(int64_t)wide.bits;
    case F32: /* a saved description is JSON, which has no infinities */
        return isfinite(narrow.real) ? narrow.real : 0;
    case F64:
        return isfinite(wide.real) ? wide.real : 0;
    default:
        return (double)wide.bits;
    }
}

static sm_status expect(sm_gguf_reader *reader, size_t bytes, step next)
{
    reader->want = bytes;
    reader->next = next;
    return SM_OK;
}

static sm_gguf_fact *last_fact(sm_gguf_reader *reader)
{
    return &reader->contents.facts[reader->contents.fact_count - 1];
}

static sm_gguf_tensor *last_tensor(sm_gguf_reader *reader)
{
    return &reader->contents.tensors[reader->contents.tensor_count - 1];
}

static sm_status pass_over(sm_gguf_reader *reader, uint64_t bytes, sm_error *error)
{
    reader->skip = bytes;
    if (sm_add(reader->offset, bytes) <= SM_GGUF_MAX_HEADER_BYTES)
        return SM_OK;
    return sm_fail(error, SM_ERROR_INPUT, "the value of %s would make the GGUF header larger than %u MiB",
                   last_fact(reader)->key, SM_GGUF_MAX_HEADER_BYTES >> 20);
}

static sm_status expect_name(sm_gguf_reader *reader, const uint8_t *field, step next, sm_error *error)
{
    uint64_t length = little_endian(field, 8);
    if (length == 0 || length > SM_GGUF_MAX_NAME_BYTES)
        return sm_fail(error, SM_ERROR_INPUT,
                       "the GGUF header is damaged at byte %" PRIu64 ": a name of %" PRIu64 " bytes (the limit is %d)",
                       reader->offset - 8, length, SM_GGUF_MAX_NAME_BYTES);
    return expect(reader, length, next);
}

/* ---- Entries ---- */

static sm_status read_number(sm_gguf_reader *reader, const uint8_t *field, sm_error *error)
{
    sm_gguf_fact *fact = last_fact(reader);
    fact->values[fact->value_count++] = number(field, reader->element_type);
    return --reader->elements_left ? SM_OK : next_item(reader, field, error);
}

static sm_status expect_numbers(sm_gguf_reader *reader, uint32_t type, uint64_t count, sm_error *error)
{
    reader->kept_values += count;
    if (reader->kept_values > MAX_ALL_KEPT_VALUES)
        return sm_fail(error, SM_ERROR_INPUT, "the GGUF header has more than %u numbers outside its vocabulary",
                       MAX_ALL_KEPT_VALUES);
    last_fact(reader)->values = calloc(count, sizeof(double));
    if (!last_fact(reader)->values)
        return sm_fail_memory(error);
    reader->element_type = type;
    reader->elements_left = count;
    return expect(reader, value_bytes[type], read_number);
}

static sm_status keep_length(sm_gguf_fact *fact, uint64_t count, sm_error *error)
{
    char *key = sm_format("%s[]", fact->key);
    if (!key)
        return sm_fail_memory(error);
    free(fact->key);
    fact->key = key;
    fact->values = malloc(sizeof(double));
    if (!fact->values)
        return sm_fail_memory(error);
    fact->values[fact->value_count++] = (double)count;
    return SM_OK;
}

static sm_status skip_string(sm_gguf_reader *reader, const uint8_t *field, sm_error *error)
{
    SM_TRY(pass_over(reader, little_endian(field, 8), error));
    return --reader->elements_left ? SM_OK : expect(reader, 0, next_item);
}

static sm_status read_array_head(sm_gguf_reader *reader, const uint8_t *field, sm_error *error)
{
    sm_gguf_fact *fact = last_fact(reader);
    uint32_t type = (uint32_t)little_endian(field, 4);
    uint64_t count = little_endian(field + 4, 8);
    if (type >= VALUE_TYPES || type == ARRAY)
        return sm_fail(error, SM_ERROR_INPUT,
                       "the array %s has elements of type %" PRIu32 ", which llama.cpp cannot read", fact->key, type);
    if (type != STRING && count && count <= SM_GGUF_MAX_KEPT_VALUES && !sm_starts_with(fact->key, "tokenizer."))
        return expect_numbers(reader, type, count, error);
    if (type != STRING || !count) {
        SM_TRY(pass_over(reader, sm_mul(count, value_bytes[type]), error));
        expect(reader, 0, next_item);
    } else {
        reader->strings = sm_add(reader->strings, count);
        if (reader->strings > SM_GGUF_MAX_STRINGS)
            return sm_fail(error, SM_ERROR_INPUT, "with %s the GGUF header has more than %u strings", fact->key,
                           SM_GGUF_MAX_STRINGS);
        reader->elements_left = count;
        expect(reader, 8, skip_string);
    }
    return keep_length(fact, count, error);
}

static sm_status read_text(sm_gguf_reader *reader, const uint8_t *field, sm_error *error)
{
    last_fact(reader)->text = strndup((const char *)field, reader->want);
    return last_fact(reader)->text ? next_item(reader, field, error) : sm_fail_memory(error);
}

static sm_status read_text_length(sm_gguf_reader *reader, const uint8_t *field, sm_error *error)
{
    uint64_t length = little_endian(field, 8);
    if (length <= SM_GGUF_MAX_NAME_BYTES)
        return expect(reader, length, read_text);
    SM_TRY(pass_over(reader, length, error));
    return expect(reader, 0, read_text);
}

static sm_status read_value_type(sm_gguf_reader *reader, const uint8_t *field, sm_error *error)
{
    uint32_t type = (uint32_t)little_endian(field, 4);
    if (type >= VALUE_TYPES)
        return sm_fail(error, SM_ERROR_INPUT, "the GGUF header is damaged: %s has the unknown type %" PRIu32,
                       last_fact(reader)->key, type);
    if (type == STRING)
        return expect(reader, 8, read_text_length);
    if (type == ARRAY)
        return expect(reader, 12, read_array_head);
    return expect_numbers(reader, type, 1, error);
}

static sm_status read_key(sm_gguf_reader *reader, const uint8_t *field, sm_error *error)
{
    sm_gguf_contents *contents = &reader->contents;
    sm_gguf_fact *facts = sm_grow(contents->facts, &reader->fact_capacity, contents->fact_count + 1, sizeof *facts);
    if (!facts)
        return sm_fail_memory(error);
    contents->facts = facts;
    facts[contents->fact_count++] = (sm_gguf_fact){.key = strndup((const char *)field, reader->want)};
    return last_fact(reader)->key ? expect(reader, 4, read_value_type) : sm_fail_memory(error);
}

static sm_status read_key_length(sm_gguf_reader *reader, const uint8_t *field, sm_error *error)
{
    return expect_name(reader, field, read_key, error);
}

/* ---- Tensors ---- */

static sm_status read_layout(sm_gguf_reader *reader, const uint8_t *field, sm_error *error)
{
    sm_gguf_tensor *tensor = last_tensor(reader);
    for (size_t i = 0; i < tensor->dimensions; i++, field += 8)
        tensor->shape[i] = little_endian(field, 8);
    tensor->type = little_endian(field, 4);
    const sm_ggml_type *type = sm_ggml_type_of(tensor->type);
    if (!type)
        return sm_fail(error, SM_ERROR_UNSUPPORTED,
                       "tensor %s has the ggml type %" PRIu64
                       ", which is retired, newer than this release, or a fork's",
                       tensor->name, tensor->type);
    if (tensor->shape[0] % type->block_elements)
        return sm_fail(error, SM_ERROR_INPUT,
                       "tensor %s has rows of %" PRIu64 " elements, which are no whole blocks of %s", tensor->name,
                       tensor->shape[0], type->name);
    tensor->bytes = sm_ggml_bytes(tensor->type, sm_gguf_tensor_elements(tensor));
    uint64_t offset = little_endian(field + 4, 8);
    uint64_t extents = tensor->shape[0] | tensor->shape[1] | tensor->shape[2] | tensor->shape[3];
    if (sm_add(offset, tensor->bytes) > INT64_MAX || extents > INT64_MAX)
        return sm_fail(error, SM_ERROR_INPUT, "tensor %s is larger, or lies further, than any file allows",
                       tensor->name);
    reader->data_bytes = sm_max(reader->data_bytes, offset + tensor->bytes);
    reader->offset_bits |= offset;
    return next_item(reader, field, error);
}

static sm_status read_rank(sm_gguf_reader *reader, const uint8_t *field, sm_error *error)
{
    sm_gguf_tensor *tensor = last_tensor(reader);
    tensor->dimensions = little_endian(field, 4);
    if (tensor->dimensions > SM_COUNT(tensor->shape))
        return sm_fail(error, SM_ERROR_INPUT, "tensor %s has %" PRIu64 " dimensions, and GGUF allows 4", tensor->name,
                       tensor->dimensions);
    return expect(reader, 8 * tensor->dimensions + 12, read_layout);
}

static sm_status read_tensor_name(sm_gguf_reader *reader, const uint8_t *field, sm_error *error)
{
    sm_gguf_contents *contents = &reader->contents;
    sm_gguf_tensor *tensors =
        sm_grow(contents->tensors, &reader->tensor_capacity, contents->tensor_count + 1, sizeof *tensors);
    if (!tensors)
        return sm_fail_memory(error);
    contents->tensors = tensors;
    tensors[contents->tensor_count++] =
        (sm_gguf_tensor){.name = strndup((const char *)field, reader->want), .shape = {1, 1, 1, 1}};
    return last_tensor(reader)->name ? expect(reader, 4, read_rank) : sm_fail_memory(error);
}

static sm_status read_tensor_name_length(sm_gguf_reader *reader, const uint8_t *field, sm_error *error)
{
    return expect_name(reader, field, read_tensor_name, error);
}

/* ---- The whole ---- */

static sm_status next_item(sm_gguf_reader *reader, const uint8_t *field, sm_error *error)
{
    (void)field;
    (void)error;
    if (reader->entries_left) {
        reader->entries_left--;
        return expect(reader, 8, read_key_length);
    }
    if (reader->tensors_left) {
        reader->tensors_left--;
        return expect(reader, 8, read_tensor_name_length);
    }
    return expect(reader, 0, NULL);
}

static sm_status read_counts(sm_gguf_reader *reader, const uint8_t *field, sm_error *error)
{
    uint64_t version = little_endian(field, 4);
    if (version && !(version & 0xFFFF))
        return sm_fail(error, SM_ERROR_UNSUPPORTED, "a big-endian GGUF file; use the little-endian one");
    if (version != 2 && version != 3)
        return sm_fail(error, SM_ERROR_UNSUPPORTED, "GGUF version %" PRIu64 "; only 2 and 3 can be read", version);
    reader->tensors_left = little_endian(field + 4, 8);
    reader->entries_left = little_endian(field + 12, 8);
    if (reader->tensors_left > SM_GGUF_MAX_TENSORS || reader->entries_left > SM_GGUF_MAX_ENTRIES)
        return sm_fail(error, SM_ERROR_INPUT,
                       "the GGUF header claims %" PRIu64 " tensors and %" PRIu64 " entries; the limits are %d and %d",
                       reader->tensors_left, reader->entries_left, SM_GGUF_MAX_TENSORS, SM_GGUF_MAX_ENTRIES);
    return next_item(reader, field, error);
}

static sm_status read_magic(sm_gguf_reader *reader, const uint8_t *field, sm_error *error)
{
    if (memcmp(field, "GGUF", 4) == 0)
        return expect(reader, 20, read_counts);
    if (memcmp(field, "vers", 4) == 0)
        return sm_fail(error, SM_ERROR_INPUT, "a Git LFS pointer, not the GGUF file itself; run git lfs pull");
    return sm_fail(error, SM_ERROR_INPUT, "not a GGUF file: it does not start with \"GGUF\"");
}

sm_status sm_gguf_reader_new(sm_gguf_reader **out, sm_error *error)
{
    *out = calloc(1, sizeof **out);
    return *out ? expect(*out, 4, read_magic) : sm_fail_memory(error);
}

sm_status sm_gguf_reader_feed(sm_gguf_reader *reader, const void *bytes, size_t size, sm_error *error)
{
    if (reader->failed)
        return sm_fail(error, SM_ERROR_INPUT, "the GGUF header is damaged");
    for (size_t at = 0; reader->next;) {
        size_t skipped = sm_min(reader->skip, size - at);
        size_t taken = sm_min(reader->want - reader->have, size - at - skipped);
        if (taken)
            memcpy(reader->field + reader->have, (const uint8_t *)bytes + at + skipped, taken);
        at += skipped + taken;
        reader->offset += skipped + taken;
        reader->skip -= skipped;
        reader->have += taken;
        if (reader->skip || reader->have < reader->want)
            break;
        reader->have = 0;
        sm_status status = reader->next(reader, reader->field, error);
        if (status != SM_OK) {
            reader->failed = true;
            return status;
        }
    }
    return SM_OK;
}

uint64_t sm_gguf_reader_needs(const sm_gguf_reader *reader)
{
    if (!reader->next)
        return 0;
    uint64_t fields = reader->elements_left ? reader->elements_left : 1;
    return sm_add(reader->skip, fields * reader->want - reader->have + reader->entries_left * LEAST_ENTRY_BYTES +
                                    reader->tensors_left * LEAST_TENSOR_BYTES);
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

sm_status sm_gguf_check_names(const sm_gguf_contents *contents, sm_error *error)
{
    const char **names = calloc(contents->fact_count + contents->tensor_count + 1, sizeof *names);
    if (!names)
        return sm_fail_memory(error);
    sm_status status = SM_OK;
    for (int tensors = 0; tensors < 2 && status == SM_OK; tensors++) {
        size_t count = tensors ? contents->tensor_count : contents->fact_count;
        for (size_t i = 0; i < count; i++)
            names[i] = tensors ? contents->tensors[i].name : contents->facts[i].key;
        qsort(names, count, sizeof *names, compare_names);
        for (size_t i = 1; i < count && status == SM_OK; i++)
            if (strcmp(names[i - 1], names[i]) == 0)
                status =
                    sm_fail(error, SM_ERROR_INPUT, "the %s %s appears twice", tensors ? "tensor" : "key", names[i]);
    }
    free(names);
    return status;
}

static sm_status check_extent(const sm_gguf_reader *reader, uint64_t file_bytes, sm_error *error)
{
    uint64_t alignment = sm_gguf_count(sm_gguf_find(&reader->contents, NULL, "general.alignment"), 0, 32);
    if (!alignment || alignment & (alignment - 1))
        return sm_fail(error, SM_ERROR_INPUT, "general.alignment is %" PRIu64 ", not a power of two", alignment);
    if (reader->offset_bits & (alignment - 1))
        return sm_fail(error, SM_ERROR_INPUT, "a tensor's offset is no multiple of the alignment, %" PRIu64, alignment);
    uint64_t stored_bytes = 0;
    for (size_t i = 0; i < reader->contents.tensor_count; i++)
        stored_bytes = sm_add(stored_bytes, reader->contents.tensors[i].bytes);
    if (stored_bytes > reader->data_bytes)
        return sm_fail(error, SM_ERROR_INPUT, "the GGUF header is damaged: its tensors overlap");
    uint64_t end = sm_add(sm_round_up(reader->offset, alignment), reader->data_bytes);
    if (file_bytes && reader->data_bytes && end > file_bytes)
        return sm_fail(error, SM_ERROR_INPUT,
                       "the file is cut short: it has %" PRIu64 " bytes and its tensors need %" PRIu64
                       "; download it again",
                       file_bytes, end);
    return SM_OK;
}

sm_status sm_gguf_reader_finish(sm_gguf_reader *reader, const char *file, uint64_t file_bytes, sm_gguf_contents *out,
                                sm_error *error)
{
    *out = (sm_gguf_contents){0};
    if (reader->next)
        return sm_fail(error, SM_ERROR_INPUT,
                       "the file is cut short: it ends after %" PRIu64
                       " bytes, within its GGUF header; download it again",
                       reader->offset);
    SM_TRY(sm_gguf_check_names(&reader->contents, error));
    SM_TRY(check_extent(reader, file_bytes, error));
    reader->contents.file = strdup(file);
    if (!reader->contents.file)
        return sm_fail_memory(error);
    *out = reader->contents;
    reader->contents = (sm_gguf_contents){0};
    return SM_OK;
}

void sm_gguf_reader_free(sm_gguf_reader *reader)
{
    if (reader)
        sm_gguf_contents_clear(&reader->contents);
    free(reader);
}
