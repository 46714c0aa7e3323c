#include "dimserve/base/clock.h"

#include <limits.h>
#include <time.h>

#include "dimserve/base/util.h"

#define FIRST_BACKOFF (50 * MSEC)
#define LONGEST_BACKOFF SECOND

static usec_t read_clock(clockid_t id)
{
    struct timespec time;
    clock_gettime(id, &time);
    return time.tv_sec * SECOND + time.tv_nsec / 1000;
}

/* Unlike CLOCK_MONOTONIC, this one runs while the machine is suspended: what was cached before a
 * suspension must look as old as it is. */
usec_t clock_now(void)
{
    return read_clock(CLOCK_BOOTTIME);
}

usec_t clock_wall(void)
{
    return read_clock(CLOCK_REALTIME);
}

int clock_ms_until(deadline_t deadline)
{
    return (int)usec_min(usec_max(deadline - clock_now() + MSEC - 1, 0) / MSEC, INT_MAX);
}

struct timeval clock_timeval(usec_t duration)
{
    duration = usec_max(duration, 0);
    return (struct timeval){.tv_sec = duration / SECOND, .tv_usec = duration % SECOND};
}

/* pthread_cond_clockwait would spare us the wall clock, but older ThreadSanitizers do not know it.
 * A wall clock that is set back lengthens one wait. */
bool clock_wait(pthread_cond_t *condition, pthread_mutex_t *mutex, deadline_t deadline)
{
    struct timeval until = clock_timeval(clock_wall() + (deadline - clock_now()));
    pthread_cond_timedwait(condition, mutex,
                           &(struct timespec){until.tv_sec, until.tv_usec * 1000});
    return clock_now() < deadline;
}

usec_t clock_backoff(unsigned *failures)
{
    usec_t longest = usec_min(FIRST_BACKOFF << size_min((*failures)++, 10), LONGEST_BACKOFF);
    return longest / 2 + (usec_t)(random_u64() % (uint64_t)(longest / 2));
}
