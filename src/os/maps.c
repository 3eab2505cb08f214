#include "os/maps.h"

#include <stdlib.h>
#include <string.h>

bool maps_open(struct maps *maps)
{
    *maps = (struct maps){.file = fopen("/proc/thread-self/maps", "re")};
    return maps->file;
}

/* A line reads "START-END RIGHTS OFFSET MAJOR:MINOR INODE PATH". */
bool maps_next(struct maps *maps)
{
    if (getline(&maps->line, &maps->room, maps->file) <= 0)
        return false;
    char *rest;
    maps->start = strtoull(maps->line, &rest, 16);
    maps->end = strtoull(rest + 1, &rest, 16);
    if (strlen(rest) < sizeof(" rwxp 0 0:0"))
        return false;
    maps->readable = rest[1] == 'r';
    maps->writable = rest[2] == 'w';
    maps->offset = strtoull(rest + strlen(" rwxp"), &rest, 16);
    rest += 1 + strcspn(rest + 1, " ");
    maps->inode = strtoull(rest, &rest, 10);
    maps->is_segment = strncmp(rest + strspn(rest, " "), "/SYSV", strlen("/SYSV")) == 0;
    return true;
}

void maps_close(struct maps *maps)
{
    free(maps->line);
    fclose(maps->file);
}
