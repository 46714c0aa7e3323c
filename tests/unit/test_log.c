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
        cmocka_unit_test(an_unread_log_drops_lines_and_says_so),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
