/* The ports that are chosen for identifiers. A process claims them by the block, so that a thousand
 * connections do not take a thousand descriptors, and shows others which it has handed out. */
#pragma once

#include "protocol/cm/manager.h"

struct cm_block;

/* The name (os/claim.h) of something about a service ID. */
struct cm_name {
    char text[80];
};

struct cm_name cm_name_of(const struct hca *hca, uint64_t service_id, const char *what);

/* Sets endpoint->local.port to one that `check` passes, and gives its block. */
int cm_blocks_choose(struct cm_endpoint *endpoint, int (*check)(const struct cm_endpoint *endpoint),
                     struct cm_block **block);

void cm_blocks_give_back(struct cm_block *block, uint16_t port);

/* Whether some process has chosen the endpoint's port for an identifier that will not share it with
 * this one: 1, 0, or a negative errno. Ask after claiming the port, so that a rival sees one of us.
 */
int cm_blocks_probe(const struct cm_endpoint *endpoint);

/* For a forked child. */
void cm_blocks_forget(void);
