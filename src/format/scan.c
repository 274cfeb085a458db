#include "format/scan.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/arith.h"
#include "base/error.h"

#define PADDING_BYTES 8        /* strings are read a word at a time */
#define SLICE_BYTES (32 << 10) /* stays in the processor's cache between the copy and the scan */

/* ---- Strings ---- */

/* Whether any of eight bytes is a quote, a backslash, a control character or not ASCII. */
static bool has_special_byte(const char *at)
{
    const uint64_t ones = 0x0101010101010101U;
    uint64_t word;
    memcpy(&word, at, sizeof word);
    uint64_t quotes = (word ^ (ones * '"')) - ones;
    uint64_t backslashes = (word ^ (ones * '\\')) - ones;
    return ((quotes | backslashes | (word - ones * ' ') | word) & (ones * 0x80)) != 0;
}

static int hex_value(char digit)
{
    if (digit >= '0' && digit <= '9')
        return digit - '0';
    int lower = digit | 0x20;
    return lower >= 'a' && lower <= 'f' ? lower - 'a' + 10 : -1;
}

static bool read_code_unit(sm_cursor *cursor, uint32_t *unit)
{
    *unit = 0;
    for (int i = 0; i < 4; i++, cursor->at++) {
        int value = hex_value(*cursor->at);
        if (value < 0)
            return sm_scan_reject(cursor, "a hexadecimal digit");
        *unit = *unit * 16 + (uint32_t)value;
    }
    return true;
}

/* The cursor is just past the backslash. */
static bool read_escape(sm_cursor *cursor, uint32_t *code)
{
    static const char letters[] = "\"\\/bfnrt";
    static const char meanings[] = "\"\\/\b\f\n\r\t";
    const char *letter = memchr(letters, *cursor->at, sizeof letters - 1);
    if (!letter && *cursor->at != 'u')
        return sm_scan_reject(cursor, "an escape sequence");
    cursor->at++;
    if (letter) {
        *code = (uint32_t)meanings[letter - letters];
        return true;
    }
    if (!read_code_unit(cursor, code))
        return false;
    if (*code < 0xD800 || *code > 0xDFFF)
        return true;
    for (const char *mark = "\\u"; *mark; mark++, cursor->at++)
        if (*code > 0xDBFF || *cursor->at != *mark)
            return sm_scan_reject(cursor, "a whole surrogate pair");
    uint32_t low;
    if (!read_code_unit(cursor, &low))
        return false;
    if (low < 0xDC00 || low > 0xDFFF)
        return sm_scan_reject(cursor, "a whole surrogate pair");
    *code = 0x10000 + ((*code - 0xD800) << 10) + (low - 0xDC00);
    return true;
}

static bool skip_utf8(sm_cursor *cursor)
{
    unsigned lead = (unsigned char)*cursor->at;
    if (lead < 0xC2 || lead > 0xF4)
        return sm_scan_reject(cursor, "UTF-8 text");
    /* The second byte's range rules out long forms, surrogates and what lies past U+10FFFF. */
    unsigned low = 0x80;
    unsigned high = 0xBF;
    if (lead == 0xE0 || lead == 0xF0)
        low = lead == 0xE0 ? 0xA0 : 0x90;
    if (lead == 0xED || lead == 0xF4)
        high = lead == 0xED ? 0x9F : 0x8F;
    for (int left = 1 + (lead >= 0xE0) + (lead >= 0xF0); left > 0; left--) {
        unsigned next = (unsigned char)*++cursor->at;
        if (next < low || next > high)
            return sm_scan_reject(cursor, "UTF-8 text");
        low = 0x80;
        high = 0xBF;
    }
    cursor->at++;
    return true;
}

bool sm_scan_string(sm_cursor *cursor, sm_quoted *out)
{
    if (!sm_scan_expect(cursor, '"', "a string"))
        return false;
    *out = (sm_quoted){.start = cursor->at};
    for (;;) {
        char *at = cursor->at;
        while (!has_special_byte(at))
            at += 8;
        while (*at != '"' && *at != '\\' && (signed char)*at >= ' ')
            at++;
        cursor->at = at;
        if (*at == '"') {
            out->length = (size_t)(cursor->at++ - out->start);
            return true;
        }
        if ((unsigned char)*at < ' ')
            return sm_scan_reject(cursor, "the end of a string");
        uint32_t code;
        if (*at == '\\') {
            cursor->at++;
            out->escaped = true;
        }
        if (!(*at == '\\' ? read_escape(cursor, &code) : skip_utf8(cursor)))
            return false;
    }
}

bool sm_scan_key(sm_cursor *cursor, sm_quoted *out)
{
    return sm_scan_string(cursor, out) && sm_scan_expect(cursor, ':', "':'");
}

static size_t encode_utf8(uint32_t code, char out[4])
{
    static const unsigned char leads[] = {0, 0xC0, 0xE0, 0xF0};
    size_t extra = (size_t)(code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    for (size_t i = extra; i > 0; i--, code >>= 6)
        out[i] = (char)(0x80 | (code & 0x3F));
    out[0] = (char)(leads[extra] | code);
    return extra + 1;
}

bool sm_quoted_decode(const sm_quoted *quoted, char *out, size_t capacity, size_t *length)
{
    sm_cursor cursor = {.at = quoted->start};
    *length = 0;
    while (cursor.at < quoted->start + quoted->length) {
        char bytes[4] = {*cursor.at++};
        uint32_t code;
        size_t count = 1;
        if (bytes[0] == '\\' && read_escape(&cursor, &code))
            count = encode_utf8(code, bytes);
        if (*length + count >= capacity)
            return false;
        memcpy(out + *length, bytes, count);
        *length += count;
    }
    out[*length] = '\0';
    return true;
}

bool sm_quoted_equals_escaped(const sm_quoted *quoted, const char *word)
{
    char text[32];
    size_t length;
    return sm_quoted_decode(quoted, text, sizeof text, &length) && length == strlen(word) &&
           memcmp(text, word, length) == 0;
}

/* ---- Other values ---- */

static bool is_digit(char byte)
{
    return byte >= '0' && byte <= '9';
}

bool sm_scan_unsigned(sm_cursor *cursor, uint64_t *out)
{
    sm_scan_space(cursor);
    char *at = cursor->at;
    if (!is_digit(*at))
        return sm_scan_reject(cursor, "a whole number, not negative");
    uint64_t value = (uint64_t)(*at++ - '0');
    for (; value && is_digit(*at); at++) {
        uint64_t digit = (uint64_t)(*at - '0');
        if (value >= UINT64_MAX / 10 && (value > UINT64_MAX / 10 || digit > UINT64_MAX % 10))
            return sm_scan_reject(cursor, "a number below 2^64");
        value = value * 10 + digit;
    }
    cursor->at = at;
    *out = value;
    return true;
}

static bool skip_digits(sm_cursor *cursor)
{
    if (!is_digit(*cursor->at))
        return sm_scan_reject(cursor, "a value");
    while (is_digit(*cursor->at))
        cursor->at++;
    return true;
}

static bool skip_number(sm_cursor *cursor)
{
    cursor->at += *cursor->at == '-';
    if (*cursor->at == '0')
        cursor->at++;
    else if (!skip_digits(cursor))
        return false;
    if (*cursor->at == '.') {
        cursor->at++;
        if (!skip_digits(cursor))
            return false;
    }
    if (*cursor->at != 'e' && *cursor->at != 'E')
        return true;
    cursor->at++;
    cursor->at += *cursor->at == '-' || *cursor->at == '+';
    return skip_digits(cursor);
}

static bool skip_scalar(sm_cursor *cursor)
{
    static const char *const words[] = {"true", "false", "null"};
    sm_quoted ignored;
    if (*cursor->at == '"')
        return sm_scan_string(cursor, &ignored);
    for (size_t i = 0; i < sizeof words / sizeof *words; i++) {
        if (*cursor->at != words[i][0])
            continue;
        for (const char *letter = words[i]; *letter; letter++, cursor->at++)
            if (*cursor->at != *letter)
                return sm_scan_reject(cursor, "a value");
        return true;
    }
    return skip_number(cursor);
}

bool sm_scan_skip(sm_cursor *cursor)
{
    char closers[SM_SCAN_MAX_DEPTH];
    size_t depth = 0;
    sm_quoted key;
    do {
        if (depth && closers[depth - 1] == '}' && !sm_scan_key(cursor, &key))
            return false;
        sm_scan_space(cursor);
        if (*cursor->at == '{' || *cursor->at == '[') {
            if (depth == SM_SCAN_MAX_DEPTH)
                return sm_scan_reject(cursor, "at most 64 levels of nesting");
            closers[depth++] = *cursor->at++ == '{' ? '}' : ']';
            if (!sm_scan_accept(cursor, closers[depth - 1]))
                continue;
            depth--;
        } else if (!skip_scalar(cursor)) {
            return false;
        }
        for (; depth && !sm_scan_accept(cursor, ','); depth--)
            if (!sm_scan_expect(cursor, closers[depth - 1], "',' or a closing bracket"))
                return false;
    } while (depth);
    return true;
}

/* ---- Pieces ---- */

static sm_status read_units(sm_scan *scan, bool last, sm_error *error)
{
    const char *end = scan->text + scan->size;
    sm_cursor cursor = {.at = scan->text};
    char *unit;
    do {
        sm_scan_space(&cursor);
        unit = cursor.at;
        if (unit == end)
            break;
        sm_status status = scan->unit(scan->context, &cursor, error);
        if (status != SM_OK)
            return status;
    } while (!cursor.wanted);

    if (cursor.wanted && (last || cursor.at < end))
        return sm_fail(error, SM_ERROR_INPUT, "%s is %s at byte %" PRIu64 ": expected %s", scan->subject,
                       cursor.at < end ? "malformed" : "cut short", scan->offset + (uint64_t)(cursor.at - scan->text),
                       cursor.wanted);
    scan->offset += (uint64_t)(unit - scan->text);
    scan->size = (size_t)(end - unit);
    if (scan->size > SM_SCAN_MAX_UNIT_BYTES)
        return sm_fail(error, SM_ERROR_INPUT, "%s has an entry of more than %s at byte %" PRIu64, scan->subject,
                       sm_size_text(SM_SCAN_MAX_UNIT_BYTES).text, scan->offset);
    scan->retry_size = sm_min(2 * scan->size, SM_SCAN_MAX_UNIT_BYTES + 1);
    memmove(scan->text, unit, scan->size + PADDING_BYTES);
    return SM_OK;
}

static bool append(sm_scan *scan, const char *bytes, size_t size)
{
    size_t needed = scan->size + size + PADDING_BYTES;
    if (needed > scan->capacity) {
        size_t capacity = needed + needed / 4;
        char *text = realloc(scan->text, capacity);
        if (!text)
            return false;
        scan->text = text;
        scan->capacity = capacity;
    }
    memcpy(scan->text + scan->size, bytes, size);
    scan->size += size;
    memset(scan->text + scan->size, 0, PADDING_BYTES);
    return true;
}

sm_status sm_scan_feed(sm_scan *scan, const void *bytes, size_t size, sm_error *error)
{
    for (size_t done = 0; done < size; done += SLICE_BYTES) {
        size_t slice = size - done < SLICE_BYTES ? size - done : SLICE_BYTES;
        if (!append(scan, (const char *)bytes + done, slice))
            return sm_fail_memory(error);
        sm_status status = scan->size >= scan->retry_size ? read_units(scan, false, error) : SM_OK;
        if (status != SM_OK)
            return status;
    }
    return SM_OK;
}

sm_status sm_scan_end(sm_scan *scan, sm_error *error)
{
    return scan->size ? read_units(scan, true, error) : SM_OK;
}

void sm_scan_clear(sm_scan *scan)
{
    free(scan->text);
    scan->text = NULL;
    scan->size = scan->capacity = 0;
}
