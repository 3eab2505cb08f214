/* WRITEs between two QPs of one process, which the device's thread carries out while the program
 * sleeps. Only the sender's completion, or the last byte, tells the program that they are done. */
#include <unistd.h>

#include "../../examples/bugs/pair.h"

int main(int argc, char **argv)
{
    start_connected(argc, argv);
    for (int round = 1; round <= 8; round++) {
        memset(a.buffer, round, BUFFER_SIZE);
        post(prepare(IBV_WR_RDMA_WRITE, BUFFER_SIZE));
        usleep(5000);
        if (round % 2)
            complete(&a);
        for (int naps = 0; naps < 30000 && b.buffer[BUFFER_SIZE - 1] != round; naps++)
            usleep(1000);
        CHECK(memcmp(a.buffer, b.buffer, BUFFER_SIZE) == 0);
        if (round % 2 == 0)
            complete(&a);
    }
}
