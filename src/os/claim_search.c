#include "os/claim_search.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "os/libc.h"

#define START "@softhca/"

void claim_list_everywhere(const char *prefix,
                           void (*visit)(void *argument, const struct claim_holder *holder,
                                         const char *rest),
                           void *argument)
{
    FILE *sockets = REAL(fopen)("/proc/thread-self/net/unix", "re");
    if (!sockets)
        return;
    for (char line[256]; fgets(line, sizeof(line), sockets);) {
        char *start = strstr(line, START), *rest = NULL;
        const char *user = start ? strtok_r(start + strlen(START), "/", &rest) : NULL;
        const char *fabric = user ? strtok_r(NULL, "/", &rest) : NULL;
        const char *name = fabric ? strtok_r(NULL, "\n", &rest) : NULL;
        if (!name || strncmp(name, prefix, strlen(prefix)) != 0)
            continue;
        uint32_t uid = (uint32_t)strtoul(user, NULL, 10);
        visit(argument, &(struct claim_holder){fabric, uid, uid != geteuid()},
              name + strlen(prefix));
    }
    fclose(sockets);
}
