/* Not every hang is RDMA's: a pipe ends only once all its writing ends are closed. */
#include <unistd.h>

#include "pair.h"

int main(int argc, char **argv)
{
    bool fixed = start_connected(argc, argv);
    int ends[2];
    char byte;
    post(prepare(IBV_WR_RDMA_WRITE, 64));
    complete(&a);
    CHECK(pipe(ends) == 0);
    if (fixed)
        close(ends[1]);
    CHECK(read(ends[0], &byte, 1) == 0);
}
