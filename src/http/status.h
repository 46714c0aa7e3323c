/* The routes for operators: health, metrics and the API's description. None of them does I/O. */
#pragma once

#include "request.h"

void status_health(struct request *request);
void status_live(struct request *request);
void status_ready(struct request *request);
void status_metrics(struct request *request);
void status_openapi(struct request *request);
