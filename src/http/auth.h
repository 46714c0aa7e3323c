/* Who may call a route. */
#pragma once

#include "request.h"

/* For a request whose route is found. Sets request->error on a refusal. */
MUST_CHECK bool auth_check(struct request *request);
