/* WRITEs between two QPs of one process, which the device's thread carries out while the program
 * sleeps. Only the sender's completion orders the program's look at the target after them. */
#include <unistd.h>

#include "../../examples/bugs/pair.h"

int main(int argc, char **argv)
{
    start_connected(argc, argv);
    for (int round = 1; round <= 8; round++) {
        memset(a.buffer, round, BUFFER_SIZE);
        post(prepare(IBV_WR_RDMA_WRITE, BUFFER_SIZE));
        usleep(5000);
        complete(&a);
        CHECK(memcmp(a.buffer, b.buffer, BUFFER_SIZE) == 0);
    }
}
