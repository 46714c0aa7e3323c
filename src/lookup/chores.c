#include "chores.h"

#include <stdlib.h>

#include "dimserve/base/limits.h"
#include "dimserve/base/metrics.h"

#define CHORE_THREADS 8

struct chores {
    pthread_t threads[CHORE_THREADS];
    pthread_mutex_t lock; /* guards what follows */
    pthread_cond_t work;
    struct task *queue[MAX_QUEUED_CHORES]; /* a ring */
    size_t taken;
    size_t added;
    bool stopping;
};

static struct task *next_task(struct chores *chores)
{
    pthread_mutex_lock(&chores->lock);
    while (chores->taken == chores->added && !chores->stopping)
        pthread_cond_wait(&chores->work, &chores->lock);
    struct task *task =
        chores->taken < chores->added ? chores->queue[chores->taken++ % MAX_QUEUED_CHORES] : NULL;
    pthread_mutex_unlock(&chores->lock);
    return task;
}

static void *work(void *context)
{
    for (struct task *task; (task = next_task(context));)
        task->run(task);
    return NULL;
}

struct chores *chores_new(void)
{
    struct chores *chores = xcalloc(1, sizeof *chores);
    pthread_mutex_init(&chores->lock, NULL);
    pthread_cond_init(&chores->work, NULL);
    for (size_t i = 0; i < CHORE_THREADS; i++)
        chores->threads[i] = thread_start("chore", work, chores);
    return chores;
}

void chores_free(struct chores *chores)
{
    pthread_mutex_lock(&chores->lock);
    chores->stopping = true;
    pthread_cond_broadcast(&chores->work);
    pthread_mutex_unlock(&chores->lock);
    for (size_t i = 0; i < CHORE_THREADS; i++)
        pthread_join(chores->threads[i], NULL);
    pthread_cond_destroy(&chores->work);
    pthread_mutex_destroy(&chores->lock);
    free(chores);
}

bool chores_add(struct chores *chores, struct task *task)
{
    pthread_mutex_lock(&chores->lock);
    bool room = chores->added - chores->taken < MAX_QUEUED_CHORES;
    if (room) {
        chores->queue[chores->added++ % MAX_QUEUED_CHORES] = task;
        pthread_cond_signal(&chores->work);
    }
    pthread_mutex_unlock(&chores->lock);
    if (!room)
        metrics_count(COUNTER_SHED, 1);
    return room;
}
