/* What a program does to qedr's rings, whose requests are runs of elements. */
#pragma once

#include "driving.h"

/* Writes a request, and rings for it. `queue` is one of the provider's. */
void qedr_post(struct queue *queue, struct bytes request);

/* Overwrites the queue's doorbell, if it has one. */
void qedr_scribble(const struct queue *queue, struct bytes bytes);

/* Reads the new completions as libqedr does, and takes all but `left` of them. */
void qedr_consume(uint32_t left);
