#include "dimserve/base/loop.h"

#include <event2/event.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

struct task_queue {
    struct task *first;
    struct task **end;
};

struct loop {
    struct event_base *base;
    struct task_queue deferred;
    bool stopped;

    int bell; /* an eventfd, rung when `posted` stops being empty */
    struct event *bell_event;
    pthread_mutex_t lock; /* guards what follows */
    struct task_queue posted;
    bool stop_asked;
};

static void queue_clear(struct task_queue *queue)
{
    queue->first = NULL;
    queue->end = &queue->first;
}

static void queue_push(struct task_queue *queue, struct task *task)
{
    task->next = NULL;
    *queue->end = task;
    queue->end = &task->next;
}

static void run_posted(evutil_socket_t bell, short what UNUSED, void *context)
{
    struct loop *loop = context;
    eventfd_t rings;
    eventfd_read(bell, &rings);

    pthread_mutex_lock(&loop->lock);
    struct task *task = loop->posted.first;
    queue_clear(&loop->posted);
    loop->stopped = loop->stop_asked;
    pthread_mutex_unlock(&loop->lock);

    for (struct task *next; task; task = next) {
        next = task->next;
        task->run(task);
    }
}

void loop_flush(struct loop *loop)
{
    struct task *task;
    while ((task = loop->deferred.first)) {
        loop_cancel(loop, task);
        task->run(task);
    }
}

struct loop *loop_new(void)
{
    struct loop *loop = xcalloc(1, sizeof *loop);
    queue_clear(&loop->deferred);
    queue_clear(&loop->posted);
    pthread_mutex_init(&loop->lock, NULL);
    loop->base = event_base_new();
    loop->bell = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
    if (!loop->base || loop->bell < 0)
        abort();
    loop->bell_event = event_new(loop->base, loop->bell, EV_READ | EV_PERSIST, run_posted, loop);
    event_add(loop->bell_event, NULL);
    return loop;
}

void loop_free(struct loop *loop)
{
    run_posted(loop->bell, 0, loop);
    event_free(loop->bell_event);
    event_base_free(loop->base);
    close(loop->bell);
    pthread_mutex_destroy(&loop->lock);
    free(loop);
}

struct event_base *loop_base(struct loop *loop)
{
    return loop->base;
}

void loop_turn(struct loop *loop)
{
    event_base_loop(loop->base, EVLOOP_ONCE);
    loop_flush(loop);
}

void loop_run(struct loop *loop)
{
    loop_flush(loop);
    while (!loop->stopped)
        loop_turn(loop);
}

/* The bell is rung under the lock, here and in loop_post, so that the loop cannot see the news, end
 * and be freed before the ring. */
void loop_stop(struct loop *loop)
{
    pthread_mutex_lock(&loop->lock);
    loop->stop_asked = true;
    eventfd_write(loop->bell, 1);
    pthread_mutex_unlock(&loop->lock);
}

void loop_post(struct loop *loop, struct task *task)
{
    pthread_mutex_lock(&loop->lock);
    if (!loop->posted.first)
        eventfd_write(loop->bell, 1);
    queue_push(&loop->posted, task);
    pthread_mutex_unlock(&loop->lock);
}

void loop_defer(struct loop *loop, struct task *task)
{
    if (task->deferred)
        return;
    task->deferred = true;
    queue_push(&loop->deferred, task);
}

void loop_cancel(struct loop *loop, struct task *task)
{
    if (!task->deferred)
        return;
    struct task **link = &loop->deferred.first;
    while (*link != task)
        link = &(*link)->next;
    *link = task->next;
    if (!task->next)
        loop->deferred.end = link;
    task->deferred = false;
}
