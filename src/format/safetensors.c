#include "format/safetensors.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/error.h"
#include "format/names.h"
#include "format/scan.h"

#define LENGTH_BYTES 8

/* All that is kept of a tensor, for the checks that need them all. */
typedef struct extent {
    uint64_t begin;
    uint64_t end;
    uint64_t name_hash;
} extent;

typedef enum stage { BEFORE_OBJECT, FIRST_MEMBER, NEXT_MEMBER, AFTER_OBJECT } stage;

struct sm_safetensors {
    sm_tensor_callback callback;
    void *context;
    sm_scan scan;
    stage stage;
    bool seen_metadata;
    unsigned char length[LENGTH_BYTES];
    uint64_t fed_bytes;
    uint64_t header_end;
    extent *extents;
    size_t extent_count;
    size_t extent_capacity;
};

enum { HAS_DTYPE = 1, HAS_SHAPE = 2, HAS_OFFSETS = 4 };

typedef struct header_entry {
    sm_quoted name;
    sm_quoted dtype;
    uint64_t shape[SM_SAFETENSORS_MAX_RANK];
    size_t rank;
    uint64_t begin;
    uint64_t end;
    unsigned fields;
} header_entry;

/* ---- Syntax ---- */

static bool scan_shape(sm_cursor *cursor, header_entry *entry)
{
    if (!sm_scan_expect(cursor, '[', "a list of dimensions"))
        return false;
    if (sm_scan_accept(cursor, ']'))
        return true;
    do {
        if (entry->rank == SM_SAFETENSORS_MAX_RANK)
            return sm_scan_reject(cursor, "at most 32 dimensions");
        if (!sm_scan_unsigned(cursor, &entry->shape[entry->rank++]))
            return false;
    } while (sm_scan_accept(cursor, ','));
    return sm_scan_expect(cursor, ']', "',' or ']'");
}

static bool scan_offsets(sm_cursor *cursor, header_entry *entry)
{
    return sm_scan_expect(cursor, '[', "two offsets") && sm_scan_unsigned(cursor, &entry->begin) &&
           sm_scan_expect(cursor, ',', "two offsets") && sm_scan_unsigned(cursor, &entry->end) &&
           sm_scan_expect(cursor, ']', "two offsets");
}

static bool claim_field(sm_cursor *cursor, header_entry *entry, unsigned field)
{
    if (entry->fields & field)
        return sm_scan_reject(cursor, "each field once");
    entry->fields |= field;
    return true;
}

static bool scan_field(sm_cursor *cursor, header_entry *entry)
{
    sm_quoted key;
    if (!sm_scan_key(cursor, &key))
        return false;
    if (sm_quoted_equals(&key, "dtype"))
        return claim_field(cursor, entry, HAS_DTYPE) && sm_scan_string(cursor, &entry->dtype);
    if (sm_quoted_equals(&key, "shape"))
        return claim_field(cursor, entry, HAS_SHAPE) && scan_shape(cursor, entry);
    if (sm_quoted_equals(&key, "data_offsets"))
        return claim_field(cursor, entry, HAS_OFFSETS) && scan_offsets(cursor, entry);
    return sm_scan_skip(cursor);
}

static bool scan_entry(sm_cursor *cursor, header_entry *entry)
{
    entry->rank = 0;
    entry->fields = 0;
    if (!sm_scan_expect(cursor, '{', "a tensor's dtype, shape and data_offsets"))
        return false;
    do {
        if (!scan_field(cursor, entry))
            return false;
    } while (sm_scan_accept(cursor, ','));
    if (*cursor->at == '}' && entry->fields != (HAS_DTYPE | HAS_SHAPE | HAS_OFFSETS))
        return sm_scan_reject(cursor, "a tensor's dtype, shape and data_offsets");
    return sm_scan_expect(cursor, '}', "',' or '}'");
}

static bool scan_metadata(sm_cursor *cursor)
{
    sm_quoted text;
    sm_scan_space(cursor);
    if (*cursor->at == 'n')
        return sm_scan_skip(cursor);
    if (!sm_scan_expect(cursor, '{', "an object of strings"))
        return false;
    if (sm_scan_accept(cursor, '}'))
        return true;
    do {
        if (!sm_scan_key(cursor, &text) || !sm_scan_string(cursor, &text))
            return false;
    } while (sm_scan_accept(cursor, ','));
    return sm_scan_expect(cursor, '}', "',' or '}'");
}

/* ---- Meaning ---- */

static sm_dtype entry_dtype(const header_entry *entry)
{
    char name[32];
    size_t length;
    if (!entry->dtype.escaped)
        return sm_dtype_from_name(entry->dtype.start, entry->dtype.length);
    if (!sm_quoted_decode(&entry->dtype, name, sizeof name, &length))
        return SM_DTYPE_UNKNOWN;
    return sm_dtype_from_name(name, length);
}

static sm_status measure(const header_entry *entry, sm_tensor *tensor, sm_error *error)
{
    if (tensor->dtype == SM_DTYPE_UNKNOWN)
        return sm_fail(error, SM_ERROR_INPUT, "tensor %.120s has the unknown dtype \"%.*s\"", tensor->name,
                       entry->dtype.length < 32 ? (int)entry->dtype.length : 32, entry->dtype.start);
    bool overflow = false;
    uint64_t bits;
    tensor->elements = 1;
    for (size_t i = 0; i < entry->rank; i++)
        overflow |= __builtin_mul_overflow(tensor->elements, entry->shape[i], &tensor->elements);
    if (overflow || __builtin_mul_overflow(tensor->elements, sm_dtype_bits(tensor->dtype), &bits))
        return sm_fail(error, SM_ERROR_INPUT, "the size of tensor %.120s overflows", tensor->name);
    if (bits % 8)
        return sm_fail(error, SM_ERROR_INPUT, "tensor %.120s does not fill whole bytes", tensor->name);
    tensor->bytes = bits / 8;
    if (entry->end < entry->begin || entry->end - entry->begin != tensor->bytes)
        return sm_fail(error, SM_ERROR_INPUT,
                       "tensor %.120s needs %" PRIu64 " bytes, but its offsets are %" PRIu64 " to %" PRIu64,
                       tensor->name, tensor->bytes, entry->begin, entry->end);
    return SM_OK;
}

static bool keep_extent(sm_safetensors *scanner, extent kept)
{
    if (scanner->extent_count == scanner->extent_capacity) {
        size_t capacity = scanner->extent_capacity ? 2 * scanner->extent_capacity : 256;
        extent *extents = realloc(scanner->extents, capacity * sizeof *extents);
        if (!extents)
            return false;
        scanner->extents = extents;
        scanner->extent_capacity = capacity;
    }
    scanner->extents[scanner->extent_count++] = kept;
    return true;
}

static sm_status report(sm_safetensors *scanner, const header_entry *entry, sm_error *error)
{
    char decoded[SM_SAFETENSORS_MAX_NAME_BYTES + 1];
    sm_tensor tensor = {.name = entry->name.start,
                        .name_length = entry->name.length,
                        .dtype = entry_dtype(entry),
                        .rank = entry->rank,
                        .shape = entry->shape};
    entry->name.start[entry->name.length] = '\0'; /* the closing quote, which has been read */
    if (entry->name.escaped || entry->name.length >= sizeof decoded) {
        if (!sm_quoted_decode(&entry->name, decoded, sizeof decoded, &tensor.name_length))
            return sm_fail(error, SM_ERROR_INPUT, "a tensor's name is longer than %d bytes",
                           SM_SAFETENSORS_MAX_NAME_BYTES);
        tensor.name = decoded;
    }
    sm_status status = measure(entry, &tensor, error);
    if (status != SM_OK)
        return status;
    if (scanner->extent_count == SM_SAFETENSORS_MAX_TENSORS)
        return sm_fail(error, SM_ERROR_INPUT, "the header lists more than %d tensors", SM_SAFETENSORS_MAX_TENSORS);
    extent kept = {entry->begin, entry->end, sm_name_hash(tensor.name, tensor.name_length)};
    if (!keep_extent(scanner, kept))
        return sm_fail_memory(error);
    return scanner->callback(scanner->context, &tensor, error);
}

static sm_status read_member(sm_safetensors *scanner, sm_cursor *cursor, sm_error *error)
{
    header_entry entry;
    if (scanner->stage == NEXT_MEMBER && !sm_scan_expect(cursor, ',', "',' or '}'"))
        return SM_OK;
    if (!sm_scan_key(cursor, &entry.name))
        return SM_OK;
    bool is_metadata = sm_quoted_equals(&entry.name, "__metadata__");
    if (!(is_metadata ? scan_metadata(cursor) : scan_entry(cursor, &entry)))
        return SM_OK;
    scanner->stage = NEXT_MEMBER;
    if (!is_metadata)
        return report(scanner, &entry, error);
    if (scanner->seen_metadata)
        return sm_fail(error, SM_ERROR_INPUT, "the header has __metadata__ twice");
    scanner->seen_metadata = true;
    return SM_OK;
}

static sm_status read_unit(void *context, sm_cursor *cursor, sm_error *error)
{
    sm_safetensors *scanner = context;
    if (scanner->stage == AFTER_OBJECT) {
        sm_scan_reject(cursor, "nothing but spaces after the JSON");
    } else if (scanner->stage == BEFORE_OBJECT) {
        if (sm_scan_expect(cursor, '{', "'{'"))
            scanner->stage = FIRST_MEMBER;
    } else if (sm_scan_accept(cursor, '}')) {
        scanner->stage = AFTER_OBJECT;
    } else {
        return read_member(scanner, cursor, error);
    }
    return SM_OK;
}

/* ---- The file ---- */

static sm_status read_length(sm_safetensors *scanner, sm_error *error)
{
    uint64_t length = 0;
    for (int i = LENGTH_BYTES - 1; i >= 0; i--)
        length = length << 8 | scanner->length[i];
    if (memcmp(scanner->length, "version ", LENGTH_BYTES) == 0)
        return sm_fail(error, SM_ERROR_INPUT, "this is a Git LFS pointer, not the weights; run `git lfs pull`");
    if (length > SM_SAFETENSORS_MAX_HEADER_BYTES)
        return sm_fail(error, SM_ERROR_INPUT,
                       "not a safetensors file: it claims a header of %" PRIu64 " bytes, and the format allows %d",
                       length, SM_SAFETENSORS_MAX_HEADER_BYTES);
    scanner->header_end = LENGTH_BYTES + length;
    return SM_OK;
}

sm_status sm_safetensors_feed(sm_safetensors *scanner, const void *bytes, size_t size, sm_error *error)
{
    const unsigned char *next = bytes;
    for (; size && scanner->fed_bytes < LENGTH_BYTES; size--) {
        scanner->length[scanner->fed_bytes++] = *next++;
        if (scanner->fed_bytes == LENGTH_BYTES)
            SM_TRY(read_length(scanner, error));
    }
    uint64_t missing = scanner->header_end - scanner->fed_bytes;
    size_t taken = size < missing ? size : (size_t)missing;
    scanner->fed_bytes += taken;
    SM_TRY(sm_scan_feed(&scanner->scan, next, taken, error));
    if (taken && taken == missing) {
        SM_TRY(sm_scan_end(&scanner->scan, error));
        sm_scan_clear(&scanner->scan);
    }
    return SM_OK;
}

static sm_status check_names(const sm_safetensors *scanner, sm_error *error)
{
    size_t slots = 16;
    while (slots < 2 * scanner->extent_count)
        slots *= 2;
    uint64_t *seen = calloc(slots, sizeof *seen);
    if (!seen)
        return sm_fail_memory(error);
    bool repeated = false;
    for (size_t i = 0; i < scanner->extent_count && !repeated; i++) {
        uint64_t hash = scanner->extents[i].name_hash | UINT64_C(1) << 63;
        size_t slot = hash & (slots - 1);
        while (seen[slot] && seen[slot] != hash)
            slot = (slot + 1) & (slots - 1);
        repeated = seen[slot] == hash;
        seen[slot] = hash;
    }
    free(seen);
    return repeated ? sm_fail(error, SM_ERROR_INPUT, "the header lists a tensor twice") : SM_OK;
}

static int compare_extents(const void *left, const void *right)
{
    const extent *a = left;
    const extent *b = right;
    if (a->begin != b->begin)
        return a->begin < b->begin ? -1 : 1;
    return (a->end > b->end) - (a->end < b->end);
}

/* Whether the extents follow one another as they stand; `end` is how far they do. */
static bool tiles(const sm_safetensors *scanner, uint64_t *end)
{
    *end = 0;
    for (size_t i = 0; i < scanner->extent_count; i++) {
        if (scanner->extents[i].begin != *end)
            return false;
        *end = scanner->extents[i].end;
    }
    return true;
}

sm_status sm_safetensors_finish(sm_safetensors *scanner, uint64_t file_bytes, sm_error *error)
{
    if (scanner->fed_bytes < scanner->header_end)
        return sm_fail(error, SM_ERROR_INPUT,
                       "the file is truncated: it ends at byte %" PRIu64 " of a header of %" PRIu64
                       "; download it again",
                       scanner->fed_bytes, scanner->header_end);
    if (scanner->stage != AFTER_OBJECT)
        return sm_fail(error, SM_ERROR_INPUT, "the header is not a whole JSON object");
    SM_TRY(check_names(scanner, error));

    uint64_t data_bytes;
    if (!tiles(scanner, &data_bytes)) {
        qsort(scanner->extents, scanner->extent_count, sizeof *scanner->extents, compare_extents);
        if (!tiles(scanner, &data_bytes))
            return sm_fail(error, SM_ERROR_INPUT, "the tensors overlap or leave a gap at offset %" PRIu64, data_bytes);
    }
    uint64_t expected_bytes;
    if (__builtin_add_overflow(scanner->header_end, data_bytes, &expected_bytes))
        return sm_fail(error, SM_ERROR_INPUT, "the size of the tensors overflows");
    if (file_bytes && file_bytes != expected_bytes)
        return sm_fail(error, SM_ERROR_INPUT,
                       "the file is %s: it has %" PRIu64 " bytes and its header describes %" PRIu64
                       "; download it again",
                       file_bytes < expected_bytes ? "truncated" : "too long", file_bytes, expected_bytes);
    return SM_OK;
}

uint64_t sm_safetensors_header_end(const sm_safetensors *scanner)
{
    return scanner->header_end;
}

sm_status sm_safetensors_new(sm_tensor_callback callback, void *context, sm_safetensors **out, sm_error *error)
{
    sm_safetensors *scanner = calloc(1, sizeof *scanner);
    if (!scanner)
        return sm_fail_memory(error);
    scanner->callback = callback;
    scanner->context = context;
    scanner->header_end = LENGTH_BYTES;
    scanner->scan = (sm_scan){.subject = "the header", .unit = read_unit, .context = scanner, .offset = LENGTH_BYTES};
    *out = scanner;
    return SM_OK;
}

void sm_safetensors_free(sm_safetensors *scanner)
{
    if (!scanner)
        return;
    sm_scan_clear(&scanner->scan);
    free(scanner->extents);
    free(scanner);
}
