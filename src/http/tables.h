/* The /tables routes: what is served. */
#pragma once

#include "request.h"

void tables_list(struct request *request);
void tables_describe(struct request *request);
