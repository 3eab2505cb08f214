/* softhca demo: two processes show each kind of operation, and check its result. */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/cause.h"
#include "cli/demo_peer.h"
#include "cli/environment.h"
#include "cli/options.h"
#include "cli/output_files.h"

#define AT(field) offsetof(struct demo_memory, field)

#define MESSAGE       "hello, server"
#define WRITTEN       "placed while the server slept"
#define PUBLISHED     "taken without the server's help"
#define FIRST_COUNT   41
#define RESTARTED_TAG "--preloaded"

static int show_text(const char *step, const char *what, const char *text, const char *expected)
{
    if (strncmp(text, expected, DEMO_TEXT_SIZE) != 0)
        return refuse(EIO, "%s delivered the wrong bytes", step);
    printf("%-7s %s \"%s\"\n", step, what, text);
    return 0;
}

static int perform(struct demo_peer *client, enum ibv_wr_opcode opcode, size_t offset, size_t size)
{
    int result = demo_post(client, opcode, offset, offset, size);
    return result ? result : demo_complete(client, IBV_WC_SUCCESS);
}

/* Lets the server look at what has arrived, and report it. */
static int give_turn(struct demo_peer *client)
{
    int result = demo_meet(client);
    return result ? result : demo_meet(client);
}

static int client_send(struct demo_peer *client)
{
    if (perform(client, IBV_WR_SEND, AT(message), sizeof(MESSAGE)))
        return -EIO;
    return give_turn(client);
}

static int client_write(struct demo_peer *client)
{
    if (perform(client, IBV_WR_RDMA_WRITE, AT(written), sizeof(WRITTEN)))
        return -EIO;
    return give_turn(client);
}

static int client_read(struct demo_peer *client)
{
    if (perform(client, IBV_WR_RDMA_READ, AT(published), sizeof(PUBLISHED)))
        return -EIO;
    return show_text("READ", "the client fetched", client->memory.published, PUBLISHED);
}

static int client_add(struct demo_peer *client)
{
    uint64_t *counter = &client->memory.counter;
    if (perform(client, IBV_WR_ATOMIC_FETCH_AND_ADD, AT(counter), sizeof(*counter)))
        return -EIO;
    uint64_t before = *counter;
    if (perform(client, IBV_WR_RDMA_READ, AT(counter), sizeof(*counter)))
        return -EIO;
    if (before != FIRST_COUNT || *counter != before + 1)
        return refuse(EIO, "fetch-and-add gave the wrong count");
    printf("ATOMIC  fetch-and-add took the server's counter from %" PRIu64 " to %" PRIu64 "\n",
           before, *counter);
    return 0;
}

static int client_overrun(struct demo_peer *client)
{
    puts("\nNow a mistake: a WRITE that runs past the end of the server's region.");
    if (demo_post(client, IBV_WR_RDMA_WRITE, AT(written), sizeof(client->memory) - 8,
                  DEMO_TEXT_SIZE) ||
        demo_complete(client, IBV_WC_REM_ACCESS_ERR))
        return -EIO;
    puts("It failed with IBV_WC_REM_ACCESS_ERR, as on hardware, and softhca said why on stderr.");
    return 0;
}

static int be_client(struct demo_peer *client)
{
    client->memory = (struct demo_memory){.message = MESSAGE, .written = WRITTEN};
    if (demo_connect(client))
        return -EIO;
    printf("Two processes opened %s and connected RC queue pairs 0x%06x and 0x%06x.\n\n",
           client->context->device->name, client->own.qp_number, client->other.qp_number);
    if (client_send(client) || client_write(client) || client_read(client) || client_add(client) ||
        client_overrun(client))
        return -EIO;
    return demo_meet(client);
}

/* Between its turns the server is blocked on a socket, and makes no verbs call. */
static int be_server(struct demo_peer *server)
{
    struct demo_memory *memory = &server->memory;
    *memory = (struct demo_memory){.counter = FIRST_COUNT, .published = PUBLISHED};
    if (demo_connect(server))
        return -EIO;
    if (demo_meet(server) || demo_complete(server, IBV_WC_SUCCESS) ||
        show_text("SEND", "the server received", memory->message, MESSAGE) || demo_meet(server))
        return -EIO;
    if (demo_meet(server) ||
        show_text("WRITE", "the server's memory holds", memory->written, WRITTEN) ||
        demo_meet(server))
        return -EIO;
    return demo_meet(server);
}

static int play(const char *role, int (*part)(struct demo_peer *peer), int socket)
{
    struct demo_peer peer = {.socket = socket};
    int result = part(&peer);
    if (result)
        complain("the demo's %s failed: %s", role, cause_text());
    demo_close(&peer);
    close(socket);
    return result ? EXIT_FAILURE : EXIT_SUCCESS;
}

static int demonstrate(void)
{
    int ends[2];
    setvbuf(stdout, NULL, _IOLBF, 0);
    pid_t server = socketpair(AF_UNIX, SOCK_STREAM, 0, ends) ? -1 : fork();
    if (server < 0) {
        refuse_errno("starting the demo's second process");
        return fail(EXIT_FAILURE);
    }
    close(ends[server == 0]);
    if (server == 0)
        return play("server", be_server, ends[0]);

    int status = play("client", be_client, ends[1]), server_status = 0;
    if (waitpid(server, &server_status, 0) != server || server_status || status)
        return EXIT_FAILURE;
    puts("\nThe device works. Next, try `softhca run ibv_devinfo`, or a program of your own.");
    return EXIT_SUCCESS;
}

/* Starts again with the library preloaded, as any other program gets it. Unless told otherwise,
 * the demo keeps to a fabric of its own, off the network. */
static int restart(const struct settings *settings)
{
    char library[PATH_MAX], fabric[FABRIC_NAME_MAX];
    if (library_find(library) || library_preload(library))
        return fail(EXIT_FAILURE);
    snprintf(fabric, sizeof(fabric), "demo-%d", getpid());
    setenv("SOFTHCA_FABRIC", fabric, false);
    if (!settings->wire)
        setenv("SOFTHCA_LOCAL", "1", false);
    execl("/proc/self/exe", "softhca", "demo", RESTARTED_TAG, NULL);
    refuse_errno("restarting with the library");
    return fail(EXIT_FAILURE);
}

static int demo_main(const struct command *command, int argc, char **argv)
{
    if (argc == 2 && strcmp(argv[1], RESTARTED_TAG) == 0)
        return demo_load_verbs() ? fail(EXIT_FAILURE) : demonstrate();
    struct options options = {0};
    if (!options_parse(&options, command, argv))
        return options.status;
    if (options.settings.link == LINK_IWARP) {
        complain("the demo connects queue pairs by hand, and iWARP connects only through "
                 "librdmacm; try `softhca run --link iwarp rping`");
        return EXIT_USAGE;
    }
    return output_files_check(&options.settings) ? fail(EXIT_USAGE) : restart(&options.settings);
}

const struct command demo_command = {
    .name = "demo",
    .arguments = "[OPTION...]",
    .summary = "Show a SEND, WRITE, READ, atomic and an explained failure",
    .main = demo_main,
};
