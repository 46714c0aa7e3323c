#include "unit.h"

#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

#include "dimserve/base/buf.h"
#include "dimserve/base/log.h"

struct capture {
    int real_stderr;
    int pipe[2];
    struct buf text;
};

static void capture_begin(struct capture *capture)
{
    *capture = (struct capture){.real_stderr = dup(STDERR_FILENO)};
    assert_int_equal(pipe(capture->pipe), 0);
    dup2(capture->pipe[1], STDERR_FILENO);
    close(capture->pipe[1]);
}

static void *read_to_end(void *argument)
{
    struct capture *capture = argument;
    ssize_t len;
    while ((len = read(capture->pipe[0], buf_reserve(&capture->text, BUFSIZ), BUFSIZ)) > 0)
        capture->text.len += (size_t)len;
    close(capture->pipe[0]);
    return NULL;
}

static void capture_end(struct capture *capture)
{
    dup2(capture->real_stderr, STDERR_FILENO);
    close(capture->real_stderr);
}

static void a_message_cannot_forge_a_line(UNUSED void **state)
{
    struct capture capture;
    capture_begin(&capture);
    log_warn("table %s", "a\nb\r\x1b[0m");
    capture_end(&capture);
    read_to_end(&capture);
    assert_string_equal(strchr(buf_text(&capture.text), 'Z'), "Z warn  table a\\nb\\x0d\\x1b[0m\n");
    buf_free(&capture.text);
}

static void assert_json_line(struct str line, const char *message)
{
    json_t *object = json_loadb(line.data, line.len, 0, NULL);
    assert_non_null(object);
    if (message)
        assert_string_equal(json_string_value(json_object_get(object, "message")), message);
    assert_ptr_equal(memchr(line.data, '\n', line.len), line.data + line.len - 1);
    json_decref(object);
}

static void assert_logged_as_json(const char *given, const char *message)
{
    struct capture capture;
    capture_begin(&capture);
    log_set_json(true);
    log_warn("%s", given);
    log_set_json(false);
    capture_end(&capture);
    read_to_end(&capture);
    assert_json_line(buf_str(&capture.text), message);
    buf_free(&capture.text);
}

static void any_bytes_make_one_json_object(UNUSED void **state)
{
    for (int byte = 1; byte <= UINT8_MAX; byte++)
        assert_logged_as_json((char[]){(char)byte, 0}, byte < 0x80 ? (char[]){(char)byte, 0} : "?");
    assert_logged_as_json("\xed\xa0\x80 \xc0\x80 名", "??? ?? 名");

    struct buf cut_within_a_character = {0};
    for (int i = 0; i < 2000; i++)
        buf_add_text(&cut_within_a_character, "名");
    assert_logged_as_json(buf_text(&cut_within_a_character), NULL);
    buf_free(&cut_within_a_character);
}

static void what_a_library_prints_in_pieces_is_one_line(UNUSED void **state)
{
    struct capture capture;
    capture_begin(&capture);
    log_set_json(true);
    log_start();
    (void)fputs("[warn] ", stderr);
    (void)fprintf(stderr, "%s\n\n", "trouble");
    log_stop();
    log_set_json(false);
    capture_end(&capture);
    read_to_end(&capture);
    assert_json_line(buf_str(&capture.text), "[warn] trouble");
    buf_free(&capture.text);
}

static void an_unread_log_drops_lines_and_says_so(UNUSED void **state)
{
    struct capture capture;
    capture_begin(&capture);
    log_start();
    for (int i = 0; i < 2000; i++)
        log_info("%1000d", i);
    /* By now the pipe and the backlog are full. */
    pthread_t reader;
    assert_int_equal(pthread_create(&reader, NULL, read_to_end, &capture), 0);
    log_stop();
    capture_end(&capture);
    pthread_join(reader, NULL);
    assert_non_null(strstr(buf_text(&capture.text), "lines were dropped"));
    buf_free(&capture.text);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_message_cannot_forge_a_line),
        cmocka_unit_test(any_bytes_make_one_json_object),
        cmocka_unit_test(what_a_library_prints_in_pieces_is_one_line),
        cmocka_unit_test(an_unread_log_drops_lines_and_says_so),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
