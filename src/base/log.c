#include "dimserve/base/log.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#include "dimserve/base/limits.h"
#include "dimserve/base/metrics.h"

#define LONGEST_MESSAGE (2 * KIB)
#define LONGEST_BACKLOG (256 * KIB)
/* How long log_stop waits for a standard error that nobody reads. */
#define LONGEST_FLUSH SECOND

static struct {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    pthread_t writer;
    struct buf backlog;
    uint64_t dropped; /* since the writer last said so */
    bool writer_runs;
    bool stopping;
} logger = {.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};

static void write_all(struct str text)
{
    while (text.len > 0) {
        ssize_t written = write(STDERR_FILENO, text.data, text.len);
        if (written < 0 && errno != EINTR)
            return;
        text = str_skip(text, written < 0 ? 0 : (size_t)written);
    }
}

static void add_heading(struct buf *line, const char *level)
{
    usec_t now = clock_wall();
    struct tm parts;
    char date[sizeof "2000-01-01T00:00:00"] = "";
    (void)strftime(date, sizeof date, "%FT%T", gmtime_r(&(time_t){now / SECOND}, &parts));
    buf_printf(line, "%s.%03dZ %-5s ", date, (int)(now % SECOND / MSEC), level);
}

static void add_escaped(struct buf *line, const char *message)
{
    for (const char *c = message; *c; c++) {
        if (*c == '\n')
            buf_add_text(line, "\\n");
        else if ((unsigned char)*c < ' ' || *c == '\x7f')
            buf_printf(line, "\\x%02x", (unsigned)*c);
        else
            buf_add_char(line, *c);
    }
}

/* Waits for lines and takes them all. False once there will be no more. */
static bool take_backlog(struct buf *lines)
{
    pthread_mutex_lock(&logger.lock);
    while (logger.backlog.len == 0 && !logger.stopping)
        pthread_cond_wait(&logger.changed, &logger.lock);
    *lines = logger.backlog;
    logger.backlog = (struct buf){0};
    if (logger.dropped > 0) {
        add_heading(lines, "warn");
        buf_printf(lines, "%ju lines were dropped: standard error is not read fast enough\n",
                   (uintmax_t)logger.dropped);
        logger.dropped = 0;
    }
    if (lines->len == 0) {
        logger.writer_runs = false;
        pthread_cond_broadcast(&logger.changed);
    }
    pthread_mutex_unlock(&logger.lock);
    return lines->len > 0;
}

static void *run_writer(UNUSED void *argument)
{
    struct buf lines;
    while (take_backlog(&lines)) {
        write_all(buf_str(&lines));
        buf_free(&lines);
    }
    return NULL;
}

void log_start(void)
{
    pthread_mutex_lock(&logger.lock);
    logger.stopping = false;
    logger.writer_runs = pthread_create(&logger.writer, NULL, run_writer, NULL) == 0;
    pthread_mutex_unlock(&logger.lock);
}

void log_stop(void)
{
    deadline_t deadline = clock_now() + LONGEST_FLUSH;
    pthread_mutex_lock(&logger.lock);
    bool started = logger.writer_runs && !logger.stopping;
    logger.stopping = true;
    pthread_cond_broadcast(&logger.changed);
    while (logger.writer_runs && clock_wait(&logger.changed, &logger.lock, deadline))
        continue;
    bool stuck = logger.writer_runs;
    pthread_mutex_unlock(&logger.lock);
    if (started && stuck)
        pthread_detach(logger.writer);
    else if (started)
        pthread_join(logger.writer, NULL);
}

/* False when there is no writer to hand it to. */
static bool hand_to_writer(struct str line)
{
    pthread_mutex_lock(&logger.lock);
    bool taken = logger.writer_runs;
    if (taken && logger.backlog.len + line.len > LONGEST_BACKLOG) {
        logger.dropped++;
        metrics_count(COUNTER_LOG_DROPPED, 1);
    } else if (taken) {
        buf_add_str(&logger.backlog, line);
        pthread_cond_broadcast(&logger.changed);
    }
    pthread_mutex_unlock(&logger.lock);
    return taken;
}

PRINTF_LIKE(2, 0) static void log_line(const char *level, const char *format, va_list arguments)
{
    char message[LONGEST_MESSAGE];
    (void)vsnprintf(message, sizeof message, format, arguments);
    struct buf line = {0};
    add_heading(&line, level);
    add_escaped(&line, message);
    buf_add_char(&line, '\n');
    if (!hand_to_writer(buf_str(&line)))
        write_all(buf_str(&line));
    buf_free(&line);
}

static bool quiet;

void log_quiet(void)
{
    quiet = true;
}

#define DEFINE_LEVEL(level, wanted)                                                                \
    void log_##level(const char *format, ...)                                                      \
    {                                                                                              \
        va_list arguments;                                                                         \
        va_start(arguments, format);                                                               \
        if (wanted)                                                                                \
            log_line(#level, format, arguments);                                                   \
        va_end(arguments);                                                                         \
    }

DEFINE_LEVEL(info, !quiet)
DEFINE_LEVEL(warn, true)
DEFINE_LEVEL(error, true)
