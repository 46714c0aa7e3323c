#include "model_fixture.h"

#define INVALID "<invalid>"
#define NO_MATCH "<no match>"

/* Each of the texts after `expected` has that canonical form, or that outcome. */
#define SPELLINGS(column, expected, ...)                                                           \
    expect_all(column, expected, (const char *const[]){__VA_ARGS__, NULL})
#define OF(kind) (&(struct column){.type = (kind), .min = INT64_MIN, .max = INT64_MAX})

static void expect(const struct column *column, const char *expected, struct str text)
{
    struct buf out = {0};
    buf_add_char(&out, '#');
    enum value_outcome outcome = value_canonical(column, text, &out);
    if (outcome != VALUE_OK)
        buf_add_text(&out, outcome == VALUE_INVALID ? INVALID : NO_MATCH);
    const char *got = buf_text(&out);
    if (got[0] != '#' || strcmp(got + 1, expected) != 0)
        fail_msg("%s \"%.*s\" gave %s, not #%s\n", type_name(column->type), STR_ARG(text), got,
                 expected);
    buf_free(&out);
}

static void expect_all(const struct column *column, const char *expected, const char *const *texts)
{
    for (; *texts; texts++)
        expect(column, expected, str_of(*texts));
}

static void every_spelling_of_an_integer_is_one_value(UNUSED void **state)
{
    const struct column *integer = OF(TYPE_INTEGER);
    SPELLINGS(integer, "7", "7", "007", "+7", " 7", "7.0", "7.", "7e0", "0.7e1", "700E-2");
    SPELLINGS(integer, "0", "0", "-0", "0.000", "0e999999999999999999999");
    SPELLINGS(integer, "-1200", "-1200", "-1.2e3", "-12e+2");
    SPELLINGS(integer, NO_MATCH, "7.5", "1e-1", "1e30", "1e999999999", "1e-99999999999999999999");
    SPELLINGS(integer, INVALID, "", " ", "-", ".", "e1", "1e", "7x", "0x10", "1 2", "--1", "NaN");
}

static void an_integer_outside_the_columns_range_is_a_miss(UNUSED void **state)
{
    SPELLINGS(OF(TYPE_INTEGER), "-9223372036854775808", "-9223372036854775808");
    SPELLINGS(OF(TYPE_INTEGER), "9223372036854775807", "9223372036854775807");
    SPELLINGS(OF(TYPE_INTEGER), NO_MATCH, "9223372036854775808", "-9223372036854775809");

    const struct column small = {.type = TYPE_INTEGER, .min = -32768, .max = 32767};
    SPELLINGS(&small, "-32768", "-32768", "-32768.0");
    SPELLINGS(&small, NO_MATCH, "32768", "-32769", "032768");

    const struct column natural = {.type = TYPE_INTEGER, .min = 0, .max = UINT64_MAX};
    SPELLINGS(&natural, "18446744073709551615", "18446744073709551615");
    SPELLINGS(&natural, "0", "-0");
    SPELLINGS(&natural, NO_MATCH, "-1", "18446744073709551616");
}

static void a_decimal_keeps_its_digits_and_stays_short(UNUSED void **state)
{
    const struct column *decimal = OF(TYPE_DECIMAL);
    SPELLINGS(decimal, "19.9", "19.90", "019.9", "1.99e1", "1990e-2");
    SPELLINGS(decimal, "-0.005", "-.005", "-5e-3", "-0.00500");
    SPELLINGS(decimal, "100", "1E+2", "100.00");
    SPELLINGS(decimal, "0", "-0.0");
    SPELLINGS(decimal, "90071992547409930000.01", "90071992547409930000.010");
    SPELLINGS(decimal, "15e131070", "1.5e131071");
    SPELLINGS(decimal, "1e-16383", "0.10e-16382");
    SPELLINGS(decimal, "NaN", "nan", "NaN");
    SPELLINGS(decimal, "-Infinity", "-inf", "-INFINITY");
    SPELLINGS(decimal, NO_MATCH, "1e131072", "1e-16384", "1e999999999");
    SPELLINGS(decimal, INVALID, "", "1,5", "1.2.3", "infinite");
}

static void a_float_is_read_at_its_own_width(UNUSED void **state)
{
    SPELLINGS(OF(TYPE_FLOAT32), "0.1", "0.1", "0.10000000149011612");
    SPELLINGS(OF(TYPE_FLOAT32), "16777216", "16777217");
    SPELLINGS(OF(TYPE_FLOAT32), "1.0000001", "1.00000005960464477539062500001");
    SPELLINGS(OF(TYPE_FLOAT32), NO_MATCH, "1e39", "1e-46");
    SPELLINGS(OF(TYPE_FLOAT64), "0.30000000000000004", "0.300000000000000044");
    SPELLINGS(OF(TYPE_FLOAT64), "1e+20", "100000000000000000000", "1.0E20");
    SPELLINGS(OF(TYPE_FLOAT64), "5e-324", "4.9406564584124654e-324");
    SPELLINGS(OF(TYPE_FLOAT64), "0", "-0", "0e-999");
    SPELLINGS(OF(TYPE_FLOAT64), "Infinity", "Inf", "+infinity");
    SPELLINGS(OF(TYPE_FLOAT64), NO_MATCH, "1e309", "-1e-400");
    SPELLINGS(OF(TYPE_FLOAT64), INVALID, "", "0x1p3", "nan(1)");
}

static void booleans_and_uuids_are_spelt_as_in_postgresql(UNUSED void **state)
{
    SPELLINGS(OF(TYPE_BOOLEAN), "true", "t", "TRUE", "tr", "y", "Yes", "on", "1");
    SPELLINGS(OF(TYPE_BOOLEAN), "false", "F", "false", "n", "no", "of", "OFF", "0");
    SPELLINGS(OF(TYPE_BOOLEAN), INVALID, "", "o", "2", "truer", "10");
    SPELLINGS(OF(TYPE_UUID), "0f3c9a52-77de-4b10-8c2e-5a1b6d9e0f44",
              "0F3C9A52-77DE-4B10-8C2E-5A1B6D9E0F44", "0f3c9a5277de4b108c2e5a1b6d9e0f44",
              "{0f3c9a52-77de-4b10-8c2e-5a1b6d9e0f44}");
    SPELLINGS(OF(TYPE_UUID), INVALID, "", "0f3c9a52", "0f3c9a5277de4b108c2e5a1b6d9e0f44-",
              "gf3c9a5277de4b108c2e5a1b6d9e0f44", "{0f3c9a5277de4b108c2e5a1b6d9e0f44");
}

static void a_date_may_be_iso_packed_or_a_count_of_days(UNUSED void **state)
{
    const struct column *date = OF(TYPE_DATE);
    SPELLINGS(date, "2024-01-01", "2024-01-01", "20240101", "19723");
    SPELLINGS(date, "1969-12-31", "-1");
    SPELLINGS(date, "2000-02-29", "2000-02-29");
    SPELLINGS(date, "0001-12-31 BC", "0001-12-31 bc", "-719163");
    SPELLINGS(date, "4714-11-24 BC", "4714-11-24 BC");
    SPELLINGS(date, "5874897-12-31", "+5874897-12-31");
    SPELLINGS(date, "-infinity", "-Infinity");
    SPELLINGS(date, NO_MATCH, "4714-11-23 BC", "5874898-01-01", "-9999999");
    SPELLINGS(date, INVALID, "", "1900-02-29", "2024-13-01", "2024-04-31", "0000-01-01", "20240230",
              "00000101", "-20240101", "202401011", "24-01-01", "2024-01-01x");
}

static void a_time_may_be_milliseconds_of_the_day(UNUSED void **state)
{
    SPELLINGS(OF(TYPE_TIME), "03:04:00", "03:04", "03:04:00.000", "11040000");
    SPELLINGS(OF(TYPE_TIME), "03:04:05.12", "03:04:05.120", "11045120");
    SPELLINGS(OF(TYPE_TIME), "24:00:00", "24:00");
    SPELLINGS(OF(TYPE_TIME), NO_MATCH, "86400001", "-1", "00:00:00.0000000001");
    SPELLINGS(OF(TYPE_TIME), INVALID, "", "24:00:00.1", "25:00", "03:60", "03:04:", "03:04:05.");
}

static void a_timestamp_is_moved_to_utc(UNUSED void **state)
{
    const struct column *zoned = OF(TYPE_TIMESTAMP_TZ);
    SPELLINGS(zoned, "2024-01-01T00:00:00Z", "2024-01-01", "2024-01-01 00:00", "2023-12-31T24:00",
              "2024-01-01t00:00:00.000z", "2024-01-01 08:00:00+08", "2024-01-01T08:00+0800",
              "2024-01-01T08:00:00+08:00", "2024-01-01T08:00:00 08:00",
              "2024-01-01 08:05:43+08:05:43", "2023-12-31 20:30:00 -03:30");
    SPELLINGS(zoned, "0001-12-31T23:00:00Z BC", "0001-01-01 00:00:00+01");
    SPELLINGS(zoned, "10000-01-01T00:30:00Z", "9999-12-31 23:30:00-01");
    SPELLINGS(zoned, "infinity", "infinity");

    const struct column *plain = OF(TYPE_TIMESTAMP);
    SPELLINGS(plain, "2024-02-29T23:00:00.123456789", "2024-03-01T01:00:00.1234567890+02:00");
    SPELLINGS(plain, "294276-12-31T23:59:59", "294276-12-31 23:59:59");
    SPELLINGS(plain, NO_MATCH, "294277-01-01", "2024-01-01T00:00:00.1234567891");
    SPELLINGS(plain, INVALID, "", "19723", "2024-02-30T00:00", "2024-01-01T", "2024-01-01T10",
              "2024-01-01T10:00+", "2024-01-01T10:00+24",
              "2024-01-01T10:00+08:", "2024-01-01T10:0008");
}

static void binary_is_base64_in_either_alphabet_or_hex(UNUSED void **state)
{
    SPELLINGS(OF(TYPE_BINARY), "+/8=", "+/8=", "+/8", "-_8", " /8=", "\\xfbFF");
    SPELLINGS(OF(TYPE_BINARY), "", "", "\\x");
    SPELLINGS(OF(TYPE_BINARY), INVALID, "A", "=", "QQ===", "Q=Q=", "a*b=", "\t\t\t\t", "\\xf",
              "\\xzz");
}

static void text_is_kept_unless_it_is_not_text(UNUSED void **state)
{
    SPELLINGS(OF(TYPE_TEXT), " 北京 ", " 北京 ");
    SPELLINGS(OF(TYPE_TEXT), "", "");
    SPELLINGS(OF(TYPE_PADDED_TEXT), " a", " a", " a   ");
    for (enum type type = 0; type <= TYPE_OTHER; type++) {
        SPELLINGS(OF(type), INVALID, "\xff", "\xc0\x80", "\"\xed\xa0\x80\"");
        expect(OF(type), INVALID, STR("1\0"));
    }
}

static void json_must_be_whole_and_within_the_depth_limit(UNUSED void **state)
{
    SPELLINGS(OF(TYPE_JSON), "{\"a\": 1.50}", "{\"a\": 1.50}");
    SPELLINGS(OF(TYPE_JSON), "7", "7");
    SPELLINGS(OF(TYPE_JSON), INVALID, "", " ", "{", "1,2", "1 \"a", "1 t", "[1]]", "\f1", "abc");

    char deep[2 * (MAX_JSON_DEPTH + 1) + 1] = {0};
    memset(deep, '[', MAX_JSON_DEPTH + 1);
    memset(deep + MAX_JSON_DEPTH + 1, ']', MAX_JSON_DEPTH + 1);
    SPELLINGS(OF(TYPE_JSON), INVALID, deep);
    deep[2 * MAX_JSON_DEPTH + 1] = '\0';
    SPELLINGS(OF(TYPE_JSON), deep + 1, deep + 1);
}

static void an_enum_takes_only_its_labels_and_names_them(UNUSED void **state)
{
    const struct table table = {.name = "shirts"};
    const struct column size = {
        .name = "size", .type = TYPE_TEXT, .labels = {(char *[]){"small", "large"}, 2}};
    SPELLINGS(&size, "large", "large");
    SPELLINGS(&size, INVALID, "Large", "");

    struct error error;
    value_explain_invalid(&table, &size, STR("huge"), &error);
    assert_int_equal(error.kind, ERROR_INVALID_VALUE);
    assert_string_equal(
        error.message, "column \"size\" of shirts takes one of \"small\", \"large\", not \"huge\"");
    value_explain_invalid(&table, &size, STR("\xff"), &error);
    assert_non_null(strstr(error.message, "invalid UTF-8"));
}

static void canonical_text_is_its_own_canonical_form(UNUSED void **state)
{
    struct buf text = {0};
    struct buf canonical = {0};
    size_t accepted = 0;
    for (int round = 0; round < 50000; round++) {
        enum type type = random_type();
        random_spelling(&text, type);
        if (text.len && below(4) == 0)
            text.data[below(text.len)] = (char)below(256);
        canonical.len = 0;
        if (value_canonical(OF(type), buf_str(&text), &canonical) != VALUE_OK)
            continue;
        const char *once = buf_text(&canonical);
        SPELLINGS(OF(type), once, once);
        accepted++;
    }
    assert_true(accepted > 25000);
    buf_free(&text);
    buf_free(&canonical);
}

static void respelling_never_changes_a_number(UNUSED void **state)
{
    struct buf text = {0};
    struct buf canonical = {0};
    for (int round = 0; round < 20000; round++) {
        enum type type = round % 2 ? TYPE_DECIMAL : TYPE_FLOAT64;
        canonical.len = 0;
        if (value_canonical(OF(type), random_spelling(&text, type), &canonical) == VALUE_OK)
            assert_true(strtod(buf_text(&text), NULL) == strtod(buf_text(&canonical), NULL));
    }
    buf_free(&text);
    buf_free(&canonical);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_spelling_of_an_integer_is_one_value),
        cmocka_unit_test(an_integer_outside_the_columns_range_is_a_miss),
        cmocka_unit_test(a_decimal_keeps_its_digits_and_stays_short),
        cmocka_unit_test(a_float_is_read_at_its_own_width),
        cmocka_unit_test(booleans_and_uuids_are_spelt_as_in_postgresql),
        cmocka_unit_test(a_date_may_be_iso_packed_or_a_count_of_days),
        cmocka_unit_test(a_time_may_be_milliseconds_of_the_day),
        cmocka_unit_test(a_timestamp_is_moved_to_utc),
        cmocka_unit_test(binary_is_base64_in_either_alphabet_or_hex),
        cmocka_unit_test(text_is_kept_unless_it_is_not_text),
        cmocka_unit_test(json_must_be_whole_and_within_the_depth_limit),
        cmocka_unit_test(an_enum_takes_only_its_labels_and_names_them),
        cmocka_unit_test(canonical_text_is_its_own_canonical_form),
        cmocka_unit_test(respelling_never_changes_a_number),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
