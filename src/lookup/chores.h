/* A few threads for admin work that blocks, behind a bounded queue. Safe from any thread. */
#pragma once

#include "dimserve/base/loop.h"

struct chores *chores_new(void);
/* Runs those that are still queued. */
void chores_free(struct chores *chores);
MUST_CHECK bool chores_add(struct chores *chores, struct task *task);
