/* What each request does. */
#pragma once

#include "store/engine/session/answer.h"

Progress handle_request(Handling *handling);
/* Counts as used what a query found. */
void handle_touches(Cache *cache, Request *request);
