#include "dimserve/base/ticker.h"

#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "dimserve/base/util.h"

struct ticker {
    usec_t pause;
    void (*tick)(void *context);
    void *context;
    int stop; /* an eventfd */
    pthread_t thread;
};

static void *run(void *context)
{
    const struct ticker *ticker = context;
    do
        ticker->tick(ticker->context);
    while (poll(&(struct pollfd){ticker->stop, POLLIN}, 1, (int)(ticker->pause / MSEC)) <= 0);
    return NULL;
}

struct ticker *ticker_start(const char *name, usec_t pause, void (*tick)(void *context),
                            void *context)
{
    struct ticker *ticker = xmalloc(sizeof *ticker);
    *ticker = (struct ticker){pause, tick, context, eventfd(0, EFD_CLOEXEC)};
    ticker->thread = thread_start(name, run, ticker);
    return ticker;
}

void ticker_stop(struct ticker *ticker)
{
    eventfd_write(ticker->stop, 1);
    pthread_join(ticker->thread, NULL);
    close(ticker->stop);
    free(ticker);
}
