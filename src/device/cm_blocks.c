#include "device/cm_blocks.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/random.h"
#include "core/hca.h"
#include "os/claim.h"
#include "os/fd.h"
#include "wire/mad_cm.h"

/* Linux's usual range for ports that it chooses. */
#define BLOCK_SIZE  64
#define FIRST_BLOCK (32768 / BLOCK_SIZE)
#define BLOCK_COUNT (60928 / BLOCK_SIZE - FIRST_BLOCK)

/* A block has two names. One makes it a process's own. The other is this prefix, a digit that is 1
 * if its identifiers allow reuse, and `taken` in hexadecimal; it is replaced at each change. */
#define CLAIM_NAME    "block"
#define NOTICE_PREFIX "="
/* A listing can miss a name that is being replaced. */
#define NOTICE_ATTEMPTS 8

struct cm_block {
    struct list link;
    struct hca *hca;
    uint64_t first_service_id;
    bool reusable;
    uint64_t taken; /* A bit for each port. */
    uint8_t next;
    int claim, notice;
};

static struct list blocks = {&blocks, &blocks};

void cm_blocks_forget(void)
{
    list_init(&blocks);
}

struct cm_name cm_name_of(const struct hca *hca, uint64_t service_id, const char *what)
{
    struct cm_name name;
    snprintf(name.text, sizeof(name.text), "cm%d/%" PRIx64 "/%s", hca->settings.link, service_id,
             what);
    return name;
}

static uint64_t port_bit(uint16_t port)
{
    return UINT64_C(1) << port % BLOCK_SIZE;
}

static int publish(struct cm_block *block, uint64_t taken)
{
    char what[32];
    snprintf(what, sizeof(what), NOTICE_PREFIX "%d%" PRIx64, block->reusable, taken);
    int notice = claim_take(block->hca->settings.fabric,
                            cm_name_of(block->hca, block->first_service_id, what).text);
    /* We hold that name ourselves if the last attempt to replace it failed. */
    if (notice < 0)
        return notice == -EADDRINUSE ? 0 : notice;
    fd_close(block->notice);
    block->notice = notice;
    return 0;
}

static int block_open(const struct cm_endpoint *endpoint, struct cm_block **opened)
{
    struct hca *hca = endpoint->hca;
    struct cm_block *block = malloc(sizeof(*block));
    if (!block)
        return refuse(ENOMEM, "there is no memory for more ports");
    *block = (struct cm_block){
        .hca = hca, .reusable = endpoint->reuse_address, .claim = -EADDRINUSE, .notice = -1};
    uint32_t start = random_below(&hca->random, BLOCK_COUNT);
    for (uint32_t i = 0; i < BLOCK_COUNT && block->claim == -EADDRINUSE; i++) {
        uint32_t first_port = (FIRST_BLOCK + (start + i) % BLOCK_COUNT) * BLOCK_SIZE;
        block->first_service_id = cm_service_id(endpoint->port_space, (uint16_t)first_port);
        block->claim = claim_take(hca->settings.fabric,
                                  cm_name_of(hca, block->first_service_id, CLAIM_NAME).text);
    }
    int claim = block->claim;
    if (claim < 0) {
        free(block);
        return claim == -EADDRINUSE ? refuse(EADDRNOTAVAIL, "this host has no port left") : claim;
    }
    list_append(&blocks, &block->link);
    *opened = block;
    return 0;
}

static void block_close(struct cm_block *block)
{
    fd_close(block->notice);
    fd_close(block->claim);
    list_remove(&block->link);
    free(block);
}

/* Publishes first and looks afterwards. -EADDRINUSE: all of its ports are bound. */
static int take_port(struct cm_block *block, struct cm_endpoint *endpoint,
                     int (*check)(const struct cm_endpoint *endpoint))
{
    int error = 0;
    for (int tries = 0; tries < BLOCK_SIZE && block->taken != UINT64_MAX; tries++) {
        uint16_t port = (uint16_t)(block->first_service_id + block->next++ % BLOCK_SIZE);
        if (block->taken & port_bit(port))
            continue;
        endpoint->local.port = port;
        error = publish(block, block->taken | port_bit(port));
        if (!error && !(error = check(endpoint))) {
            block->taken |= port_bit(port);
            return 0;
        }
        endpoint->local.port = 0;
        if (is_shortage(error))
            break;
    }
    if (error && block->taken)
        publish(block, block->taken);
    return is_shortage(error) ? error : -EADDRINUSE;
}

static bool block_suits(const struct cm_block *block, const struct cm_endpoint *endpoint)
{
    return block->reusable == endpoint->reuse_address &&
           block->first_service_id ==
               cm_service_id(endpoint->port_space, (uint16_t)block->first_service_id);
}

int cm_blocks_choose(struct cm_endpoint *endpoint, int (*check)(const struct cm_endpoint *endpoint),
                     struct cm_block **block)
{
    int error;
    list_for_each (struct cm_block, held, &blocks, link) {
        *block = held;
        if (block_suits(held, endpoint) &&
            (error = take_port(held, endpoint, check)) != -EADDRINUSE)
            return error;
    }
    for (int tries = 0; tries < BLOCK_COUNT; tries++) {
        if ((error = block_open(endpoint, block)))
            return error;
        if ((error = take_port(*block, endpoint, check)))
            block_close(*block);
        if (error != -EADDRINUSE)
            return error;
    }
    return refuse(EADDRNOTAVAIL, "every port that could be chosen is bound");
}

void cm_blocks_give_back(struct cm_block *block, uint16_t port)
{
    block->taken &= ~port_bit(port);
    if (block->taken)
        publish(block, block->taken);
    else
        block_close(block);
}

struct notices {
    bool seen, reusable;
    uint64_t taken;
};

static void read_notice(void *argument, const char *text)
{
    struct notices *notices = argument;
    if (!text[0])
        return;
    notices->seen = true;
    notices->reusable = text[0] == '1';
    notices->taken |= strtoull(text + 1, NULL, 16);
}

/* A block that shows no notice has not yet handed out a port, and will look for our claim. */
int cm_blocks_probe(const struct cm_endpoint *endpoint)
{
    const struct hca *hca = endpoint->hca;
    uint16_t port = endpoint->local.port;
    uint64_t first = cm_service_id(endpoint->port_space, port - port % BLOCK_SIZE);
    struct notices notices = {0};
    int found = claim_probe(hca->settings.fabric, cm_name_of(hca, first, CLAIM_NAME).text);
    for (int attempt = 0; found > 0 && !notices.seen && attempt < NOTICE_ATTEMPTS; attempt++) {
        int error = claim_list(hca->settings.fabric, cm_name_of(hca, first, NOTICE_PREFIX).text,
                               read_notice, &notices);
        if (is_shortage(error))
            return error;
    }
    if (found <= 0)
        return found;
    return (notices.taken & port_bit(port)) && !(notices.reusable && endpoint->reuse_address);
}
