#include "transport/iwarp/listener.h"

#include <errno.h>

#include "diagnostics/explain.h"
#include "os/fd.h"
#include "transport/iwarp/tcp.h"

/* Peers that never finish their request must not use up the program's descriptors. A real one
 * sends it whole, and the kernel accepts only when data has come, so it hardly waits at all. */
#define MAX_WAITING 64

static bool adopt(struct iwarp_connection *connection)
{
    struct listener *listener = connection->listener;
    list_remove(&connection->waiting);
    return listener->adopt(listener, connection);
}

static void drop_oldest(struct listener *listener)
{
    connection_drop(container_of(list_pop(&listener->waiting), struct iwarp_connection, waiting));
}

static void make_room(struct listener *listener)
{
    unsigned count = 0;
    list_for_each (struct iwarp_connection, connection, &listener->waiting, waiting)
        count++;
    if (count < MAX_WAITING)
        return;
    cause_set("%u peers have not finished their MPA request, and it had waited longest", count);
    explain("dropped a TCP connection");
    drop_oldest(listener);
}

static int admit(struct acceptor *acceptor)
{
    struct listener *listener = container_of(acceptor, struct listener, acceptor);
    int fd = tcp_accept(acceptor->watch.fd);
    /* Any other error is that of one connection, which has ended already. */
    if (fd < 0)
        return is_shortage(fd) ? refuse(-fd, "accepting on port %u failed: %s",
                                        listener->endpoint->local.port, strerror(-fd))
                               : -EAGAIN;
    make_room(listener);
    struct iwarp_connection *connection = connection_create(iwarp_of(listener->endpoint->hca));
    if (!connection) {
        fd_close(fd);
        return -ENOMEM;
    }
    connection->adopt = adopt;
    connection->listener = listener;
    list_append(&listener->waiting, &connection->waiting);
    connection_answer(connection, fd);
    return 0;
}

int listener_start(struct listener *listener, int fd)
{
    listener->acceptor = (struct acceptor){.admit = admit, .caller = "a TCP connection"};
    list_init(&listener->waiting);
    int error = tcp_listen(fd, listener->endpoint);
    return error ? error : acceptor_open(&listener->acceptor, listener->endpoint->hca, fd);
}

void listener_stop(struct listener *listener)
{
    acceptor_close(&listener->acceptor);
    while (!list_is_empty(&listener->waiting))
        drop_oldest(listener);
}
