/* POST /admin/changes. It runs as a writer. */
#pragma once

#include "request.h"

bool changes_apply(struct request *request);
