#include "unit.h"

#include "dimserve/base/names.h"

static void letter_case_is_ignored_in_any_script(UNUSED void **state)
{
    assert_true(name_equal_any_case(STR("DIM_User"), STR("dim_user")));
    assert_true(name_equal_any_case(STR("GRÖßE_省"), STR("größe_省")));
    assert_false(name_equal_any_case(STR("dim_user"), STR("dim_users")));
    assert_false(name_equal_any_case(STR("id\0a"), STR("id\0b")));
    assert_false(name_equal_any_case(STR("\xff"), STR("")));
}

static void a_star_is_the_only_wildcard(UNUSED void **state)
{
    assert_true(name_matches("dim_*", "DIM_USER"));
    assert_true(name_matches("dim_*", "dim_"));
    assert_true(name_matches("*_a*b", "x_a_abab"));
    assert_true(name_matches("a[1]?", "A[1]?"));
    assert_false(name_matches("dim_*", "my_dim_user"));
    assert_false(name_matches("*_dim", "a_dim_b"));
    assert_false(name_matches("dim_?", "dim_a"));
    assert_false(name_matches("", "a"));
}

static const char *nearest(const char *typed)
{
    static const char *const candidates[] = {"id", "email", "emails_sent", "name"};
    struct suggestion suggestion = {.typed = str_of(typed)};
    for (size_t i = 0; i < ARRAY_LEN(candidates); i++)
        suggestion_offer(&suggestion, candidates[i]);
    return suggestion.best;
}

static void only_a_near_name_is_suggested(UNUSED void **state)
{
    assert_string_equal(nearest("emial"), "email");
    assert_string_equal(nearest("EMAILS_SNT"), "emails_sent");
    assert_string_equal(nearest("di"), "id");
    assert_null(nearest("province"));
    assert_null(nearest(""));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(letter_case_is_ignored_in_any_script),
        cmocka_unit_test(a_star_is_the_only_wildcard),
        cmocka_unit_test(only_a_near_name_is_suggested),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
