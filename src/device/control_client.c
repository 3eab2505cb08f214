#include "device/control_client.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/hca.h"
#include "diagnostics/explain.h"
#include "os/claim.h"
#include "os/fd.h"
#include "os/rendezvous.h"
#include "os/system.h"

#define STEP_MS  2
#define PATIENCE (10 * SECOND)
/* A traced process is stopped for moments at a time. */
#define STOPPED_FOR (50 * MILLISECOND)

static void note_node(void *argument, const char *number)
{
    unsigned long node = strtoul(number, NULL, 10);
    if (node <= NODE_LAST)
        ((bool *)argument)[node] = true;
}

static bool is_stopped(pid_t pid)
{
    char state = system_thread_state(pid, pid);
    return state == 'T' || state == 't';
}

static int await_reply(const struct control_client *client, int socket, pid_t pid)
{
    uint64_t start = system_now(), last_running = start;
    while (poll(&(struct pollfd){.fd = socket, .events = POLLIN}, 1, STEP_MS) <= 0) {
        uint64_t now = system_now();
        if (!is_stopped(pid))
            last_running = now;
        if (now - last_running > STOPPED_FOR)
            return refuse(EAGAIN, "it is stopped");
        if (now - start > PATIENCE)
            return refuse(ETIMEDOUT, "it has not answered in %u s", (unsigned)(PATIENCE / SECOND));
        if (client->meanwhile)
            client->meanwhile();
    }
    return 0;
}

/* Other failures only mean that a process has ended. Returns `result`. */
static int explain_shortage(int result)
{
    if (is_shortage(result))
        explain("not every process of the fabric was asked");
    return result;
}

/* Returns false if the process has ended. */
static bool ask(struct control_client *client, int socket, pid_t pid)
{
    struct reply reply = {0};
    int fd = -1;
    if (explain_shortage(
            rendezvous_send(socket, &client->question, sizeof(client->question), NULL, 0)))
        return false;
    int error = await_reply(client, socket, pid);
    ssize_t length = error ? error : rendezvous_receive(socket, &reply, sizeof(reply), &fd, 1);
    explain_shortage((int)length);
    bool unheard = error || length == -EPROTO;
    if (unheard) {
        reply = (struct reply){.error = (int32_t)length};
        snprintf(reply.cause, sizeof(reply.cause), "%s", cause_text());
    }
    reply.cause[sizeof(reply.cause) - 1] = 0;
    bool lives = unheard || length == sizeof(reply);
    if (lives)
        client->take(client, pid, &reply, fd);
    fd_close(fd);
    return lives;
}

uint32_t control_ask(struct control_client *client)
{
    bool live[NODE_LAST + 1] = {false};
    uint32_t asked = 0;
    explain_shortage(claim_list(client->fabric, CONTROL_PREFIX, note_node, live));
    for (uint32_t node = NODE_FIRST; node <= NODE_LAST; node++) {
        if (!live[node] || node == client->skipped_node)
            continue;
        char name[CLAIM_NAME_MAX + 1];
        pid_t pid;
        client->node = node;
        snprintf(name, sizeof(name), CONTROL_PREFIX "%u", node);
        int socket = explain_shortage(rendezvous_connect(client->fabric, name, &pid));
        if (socket >= 0 && (!client->only_pid || pid == client->only_pid))
            asked += ask(client, socket, pid);
        fd_close(socket);
    }
    return asked;
}
