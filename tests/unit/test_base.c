#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "base/arith.h"
#include "base/text.h"
#include "base/units.h"
#include "base/yaml.h"
#include "engine/constants.h"

static void overflow_sticks(void **state)
{
    (void)state;
    uint64_t huge = sm_mul(UINT64_MAX / 2, 3);
    assert_int_equal(sm_scale(sm_ceil_div(sm_sub(sm_add(huge, 1), 7), 16), 0.5), SM_OVERFLOW);
    assert_int_equal(sm_round_up(17, 16), 32);
    assert_int_equal(sm_add_signed(5, INT64_MIN), 0);
    assert_int_equal(sm_ceil_div(5, 0), 0);
}

static void reads_sizes_and_counts(void **state)
{
    (void)state;
    const struct {
        const char *text;
        uint64_t bytes;
    } sizes[] = {
        {"4096", 4096}, {"1.5GiB", 3 * SM_GIB / 2}, {"80GB", 80000000000}, {"2G", 2 * SM_GIB}, {"1 mib", SM_MIB}};
    uint64_t value;
    for (size_t i = 0; i < SM_COUNT(sizes); i++) {
        assert_int_equal(sm_size_parse(sizes[i].text, &value, NULL), SM_OK);
        assert_int_equal(value, sizes[i].bytes);
    }
    const char *bad[] = {"", "-1GiB", "GiB", "1,5GiB", "0x10", "nan", "1e30", "3 apples", "99999999999999999999"};
    for (size_t i = 0; i < SM_COUNT(bad); i++)
        assert_int_equal(sm_size_parse(bad[i], &value, NULL), SM_ERROR_USAGE);

    assert_true(sm_parse_count("32k", &value) && value == 32000);
    assert_true(sm_parse_count("32K", &value) && value == 32768);
    assert_true(sm_parse_count("25.6k", &value) && value == 25600);
    assert_false(sm_parse_count("25.6K", &value));
    assert_true(sm_parse_release("v0.19.1rc1.dev3", &value) && value == SM_RELEASE(0, 19, 1));
    assert_string_equal(sm_size_text(3 * SM_GIB / 2).text, "1.50 GiB");
    assert_string_equal(sm_count_text(1234567).text, "1,234,567");
}

#define assert_decodes(bytes, expected)                                                                                \
    do {                                                                                                               \
        sm_buf out = {0};                                                                                              \
        sm_text_decode(&out, bytes, sizeof(bytes) - 1);                                                                \
        assert_string_equal(sm_buf_text(&out), expected);                                                              \
        sm_buf_free(&out);                                                                                             \
    } while (0)

static void decodes_text_as_people_save_it(void **state)
{
    (void)state;
    assert_decodes("\xEF\xBB\xBFx\r\ny\rz", "x\ny\nz");
    assert_decodes("\xFF\xFEx\0\r\0\n\0\x3D\xD8\x00\xDE", "x\n\xF0\x9F\x98\x80");
    assert_decodes("\0x\0y", "xy");
    assert_decodes("caf\xE9", "caf\xC3\xA9");

    char hostile[] = "a\033[2Jb\xC2\x9Bz\n\xFF\xC3\xA9";
    sm_text_make_printable(hostile);
    assert_string_equal(hostile, "a?[2Jb?z ?\xC3\xA9");
}

static void splits_and_joins_shell_lines(void **state)
{
    (void)state;
    sm_words words = {0};
    sm_buf line = {0};
    assert_int_equal(sm_words_split(&words, "A='x y' b \\ \r\n \"c\\\"$d\" '' it\\'s # note\n \033", NULL), SM_OK);
    sm_words_join(&words, &line);
    assert_string_equal(line.data, "A='x y' b 'c\"$d' '' 'it'\\''s' $'\\033'");
    assert_int_equal(sm_words_split(&words, "a 'b", NULL), SM_ERROR_USAGE);
    sm_words_free(&words);
    sm_buf_free(&line);
}

typedef sm_status parser(const void *, size_t, const char *, json_object **, sm_error *);

static void assert_parses(parser *parse, const char *text, const char *expected)
{
    json_object *value;
    sm_buf out = {0};
    assert_int_equal(parse(text, strlen(text), "text", &value, NULL), SM_OK);
    sm_json_write(&out, value, SM_DOC_COMPACT);
    assert_string_equal(out.data, expected);
    json_object_put(value);
    sm_buf_free(&out);
}

static void assert_rejects(parser *parse, const char *text, const char *cause)
{
    json_object *value;
    sm_error error;
    assert_int_equal(parse(text, strlen(text), "text", &value, &error), SM_ERROR_INPUT);
    assert_non_null(strstr(error.message, cause));
}

static void reads_json_within_limits(void **state)
{
    (void)state;
    assert_parses(sm_json_parse, "{\"a\": [Infinity, 0.1, -3, 2.0], \"b\": \"\\u001b\"}",
                  "{\"a\":[null,0.1,-3,2.0],\"b\":\"\\u001b\"}");
    assert_rejects(sm_json_parse, "{\n\"a\": }", "line 2");
    assert_rejects(sm_json_parse, "{} {}", "text follows");
    sm_buf many = {0};
    sm_buf_puts(&many, "[/* ' */");
    for (int i = 0; i <= SM_JSON_MAX_CONTAINERS; i++)
        sm_buf_puts(&many, "{},");
    assert_rejects(sm_json_parse, many.data, "over the limit");
    sm_buf_free(&many);
}

static void reads_yaml_within_limits(void **state)
{
    (void)state;
    assert_parses(sm_yaml_parse, "a: 1\nb: [yes, '2', 0.5, 32k]\nc:\n  d: ~\n",
                  "{\"a\":1,\"b\":[true,\"2\",0.5,\"32k\"],\"c\":{\"d\":null}}");
    assert_rejects(sm_yaml_parse, "a: 1\n b: [", "line 2");
    assert_rejects(sm_yaml_parse, "a: &a [*a, *a]", "over the limit");
}

static void picks_a_constant_by_version(void **state)
{
    (void)state;
    const char *rows = "x\t0.20\t2\tlater\nxx\t0.1\t9\tanother\nx\t0.17\t1\tearlier\n";
    const uint64_t minors[] = {15, 17, 19, 20, 40};
    const int expected[] = {1, 1, 1, 2, 2};
    for (size_t i = 0; i < SM_COUNT(minors); i++)
        assert_int_equal((int)sm_constant(&(sm_constants){SM_RELEASE(0, minors[i], 0), rows}, "vllm", "x"),
                         expected[i]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(overflow_sticks),
        cmocka_unit_test(reads_sizes_and_counts),
        cmocka_unit_test(decodes_text_as_people_save_it),
        cmocka_unit_test(splits_and_joins_shell_lines),
        cmocka_unit_test(reads_json_within_limits),
        cmocka_unit_test(reads_yaml_within_limits),
        cmocka_unit_test(picks_a_constant_by_version),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
