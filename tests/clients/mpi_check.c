/* An MPI program that checks its own results: point-to-point, collective and one-sided operations,
 * at sizes that take a library through its inline, eager and rendezvous protocols.
 * An argument names what to do without: "one-sided" or "any-source". */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_COUNT = 1 << 17,
    INCREMENTS = 10,
};

static const int counts[] = {0, 1, 100, 4000, MAX_COUNT};
static int rank, ranks, left, right;
static const char *without;

static void expect(const char *what, long got, long wanted)
{
    if (got == wanted)
        return;
    fprintf(stderr, "rank %d: %s gave %ld instead of %ld\n", rank, what, got, wanted);
    MPI_Abort(MPI_COMM_WORLD, 1);
}

/* Different for every sender, size and position, so that stale or misplaced data shows. */
static long word(int sender, int count, int index)
{
    return ((long)sender << 48) + ((long)count << 24) + index;
}

static void fill(long *buffer, int sender, int count)
{
    for (int i = 0; i < count; i++)
        buffer[i] = word(sender, count, i);
}

static void verify(const char *what, const long *buffer, int sender, int count)
{
    for (int i = 0; i < count; i++)
        expect(what, buffer[i], word(sender, count, i));
}

static void check_point_to_point(long *out, long *in, int count)
{
    fill(out, rank, count);
    for (int distance = 1; distance < ranks; distance++) {
        int to = (rank + distance) % ranks, from = (rank + ranks - distance) % ranks, received;
        int source = strcmp(without, "any-source") == 0 ? from : MPI_ANY_SOURCE;
        MPI_Request request;
        MPI_Status status;
        MPI_Issend(out, count, MPI_LONG, to, distance, MPI_COMM_WORLD, &request);
        MPI_Recv(in, MAX_COUNT, MPI_LONG, source, distance, MPI_COMM_WORLD, &status);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        MPI_Get_count(&status, MPI_LONG, &received);
        expect("the source of MPI_Recv", status.MPI_SOURCE, from);
        expect("the count of MPI_Recv", received, count);
        verify("MPI_Recv", in, from, count);
    }
}

static void check_collectives(long *out, long *in, int count)
{
    int root = count % ranks, share = count / ranks;
    fill(in, rank, count);
    MPI_Bcast(in, count, MPI_LONG, root, MPI_COMM_WORLD);
    verify("MPI_Bcast", in, root, count);

    fill(out, rank, count);
    MPI_Allreduce(out, in, count, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
    for (int i = 0; i < count; i++)
        expect("MPI_Allreduce", in[i], (word(0, count, i) + word(ranks - 1, count, i)) * ranks / 2);

    MPI_Alltoall(out, share, MPI_LONG, in, share, MPI_LONG, MPI_COMM_WORLD);
    for (int i = 0; i < share * ranks; i++)
        expect("MPI_Alltoall", in[i], word(i / share, count, rank * share + i % share));
}

static void check_put_and_get(MPI_Win window, const long *exposed, long *buffer, int count)
{
    fill(buffer, rank, count);
    MPI_Win_fence(0, window);
    MPI_Put(buffer, count, MPI_LONG, right, 0, count, MPI_LONG, window);
    MPI_Win_fence(0, window);
    verify("MPI_Put", exposed, left, count);

    MPI_Get(buffer, count, MPI_LONG, left, 0, count, MPI_LONG, window);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
    verify("MPI_Get", buffer, (left + ranks - 1) % ranks, count);
}

/* A large sum and then a small one, each under the lock of the neighbour on the right. */
static void check_accumulate(MPI_Win window, const long *exposed, long *buffer, int count)
{
    fill(buffer, rank, count);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, right, 0, window);
    MPI_Accumulate(buffer, count, MPI_LONG, right, 0, count, MPI_LONG, MPI_SUM, window);
    MPI_Accumulate(buffer, 1, MPI_LONG, right, 0, 1, MPI_LONG, MPI_SUM, window);
    MPI_Win_unlock(right, window);
    MPI_Barrier(MPI_COMM_WORLD);

    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, rank, 0, window);
    for (int i = 0; i < count; i++)
        expect("MPI_Accumulate", exposed[i], (i ? 2 : 3) * word(left, count, i));
    MPI_Win_unlock(rank, window);
}

/* All ranks count on a word of rank 0, and then race to claim the next word. */
static void check_atomics(MPI_Win window, long *exposed)
{
    long one = 1, zero = 0, mine = rank + 1, previous, totals[2] = {0, 0};
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, rank, 0, window);
    exposed[0] = exposed[1] = 0;
    MPI_Win_unlock(rank, window);
    MPI_Barrier(MPI_COMM_WORLD);

    MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, window);
    for (int i = 0; i < INCREMENTS; i++) {
        MPI_Fetch_and_op(&one, &previous, MPI_LONG, 0, 0, MPI_SUM, window);
        MPI_Win_flush(0, window);
        totals[0] += previous;
    }
    MPI_Compare_and_swap(&mine, &zero, &previous, MPI_LONG, 0, 1, window);
    MPI_Win_unlock(0, window);
    totals[1] = previous == 0;

    long tickets = ranks * INCREMENTS;
    MPI_Allreduce(MPI_IN_PLACE, totals, 2, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
    expect("the sum of MPI_Fetch_and_op's results", totals[0], tickets * (tickets - 1) / 2);
    expect("the number of winners of MPI_Compare_and_swap", totals[1], 1);
}

static void check_one_sided(long *buffer)
{
    static long exposed[MAX_COUNT];
    MPI_Win window;
    MPI_Win_create(exposed, sizeof(exposed), sizeof(long), MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    for (size_t i = 0; i < sizeof(counts) / sizeof(counts[0]); i++)
        check_put_and_get(window, exposed, buffer, counts[i]);
    check_accumulate(window, exposed, buffer, MAX_COUNT);
    check_atomics(window, exposed);
    MPI_Win_free(&window);
}

int main(int argc, char **argv)
{
    static long out[MAX_COUNT], in[MAX_COUNT];

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    without = argc > 1 ? argv[1] : "";
    left = (rank + ranks - 1) % ranks;
    right = (rank + 1) % ranks;

    for (size_t i = 0; i < sizeof(counts) / sizeof(counts[0]); i++) {
        check_point_to_point(out, in, counts[i]);
        check_collectives(out, in, counts[i]);
    }
    if (strcmp(without, "one-sided") != 0)
        check_one_sided(in);

    printf("rank %d of %d passed\n", rank, ranks);
    MPI_Finalize();
    return EXIT_SUCCESS;
}
