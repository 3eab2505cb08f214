#include "trial.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define LONG_AFTER_MS 60000 /* Past every timewait, and every pause after a failure. */
#define LEAP_MS       64
#define WATCH_MS      10

enum line {
    FIRST_ATTEMPT,
    BETWEEN,
    SECOND_ATTEMPT,
    LINES
};

struct rdma_event_channel *clients, *servers;

static struct trial *running;
static bool is_subject;
static struct link old;

void *shared_memory(size_t size)
{
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    assert_ptr_not_equal(memory, MAP_FAILED);
    return memory;
}

struct trial *trial_create(bool captures)
{
    struct trial *trial = shared_memory(sizeof(*trial));
    trial->log = memfd_create("log", MFD_CLOEXEC);
    OK(fcntl(trial->log, F_SETFL, O_APPEND));
    trial->capture = captures ? memfd_create("capture", MFD_CLOEXEC) : -1;
    if (captures) {
        char path[32];
        snprintf(path, sizeof(path), "/proc/self/fd/%d", trial->capture);
        setenv("SOFTHCA_CAPTURE", path, 1);
    }
    return trial;
}

static char *read_log(const struct trial *trial)
{
    static char text[1 << 16];
    ssize_t length = pread(trial->log, text, sizeof(text) - 1, 0);
    text[length > 0 ? length : 0] = '\0';
    return text;
}

static bool library_has_said(const char *text)
{
    for (char *rest = read_log(running), *line; (line = strsep(&rest, "\n"));)
        if (strstr(line, "softhca: ") == line && strcasestr(line, text))
            return true;
    return false;
}

static bool cause_is_named(void)
{
    int error = running->failure.error;
    return error &&
           (library_has_said(strerror(error)) || library_has_said(strerrorname_np(error)) ||
            (error == ENOMEM && library_has_said("no memory")) ||
            (error == EMFILE && library_has_said("no descriptor")));
}

/* Each block of pcapng has its size after its type, and again at its end. */
static void assert_capture_is_whole(int file)
{
    off_t at = 0, end = lseek(file, 0, SEEK_END);
    assert_true(end > 0);
    for (uint32_t size, again; at < end; at += size) {
        assert_int_equal(pread(file, &size, sizeof(size), at + 4), sizeof(size));
        assert_in_range(size, 12, end - at);
        assert_int_equal(pread(file, &again, sizeof(again), at + size - 4), sizeof(again));
        assert_int_equal(again, size);
    }
}

static void make_old_connection(void)
{
    clients = rdma_create_event_channel();
    servers = rdma_create_event_channel();
    assert_true(clients && servers);
    struct rdma_cm_id *listener = new_id(servers, RDMA_PS_TCP);
    OK(rdma_bind_addr(listener, address(HOST, pair_port + PAIR_PORTS - 1)));
    OK(rdma_listen(listener, 1));
    old.client = new_id(clients, RDMA_PS_TCP);
    resolve(old.client, address(HOST, pair_port + PAIR_PORTS - 1));
    add_qp(old.client);
    OK(rdma_connect(old.client, NULL));
    old.server = accept_next();
    expect(clients, ESTABLISHED);
    expect(servers, ESTABLISHED);
    assert_old_connection_works();
}

void assert_old_connection_works(void)
{
    if (!old.client)
        return;
    assert_carries_data(old.client, old.server);
    assert_carries_data(old.server, old.client);
}

/* A thread that spins on a descriptor turns hundreds of times in a millisecond. Traffic may make
 * it do so for a while. */
static void assert_no_busy_loop(void)
{
    for (uint64_t first = milliseconds();;) {
        uint64_t start = milliseconds();
        unsigned before = clock_sleeps();
        poll(NULL, 0, WATCH_MS);
        if (clock_sleeps() - before < 100 + 5 * (milliseconds() - start))
            return;
        if (start - first > PATIENCE_MS)
            fail_msg("the library's thread spins");
    }
}

/* The library's thread may write its line after the error has shown. */
static void assert_cause_is_named(void)
{
    for (uint64_t start = milliseconds(); !cause_is_named(); poll(NULL, 0, TICK_MS))
        if (!running->failure.error || milliseconds() - start > PATIENCE_MS)
            fail_msg("no message names the cause");
}

static void end_shortage(void)
{
    if (!descriptors_are_out())
        return;
    assert_no_busy_loop();
    assert_old_connection_works();
    descriptors_give_back();
}

/* What was lost is sent again after seconds. The parties leap over them in step, so that neither
 * times out on one that is waiting for a core. */
static void hurry(void)
{
    if (running->leaps[is_subject] > running->leaps[!is_subject])
        return;
    running->leaps[is_subject]++;
    clock_leap(LEAP_MS);
}

/* As a user would: descriptors come back only once the library has said that it lacks them. */
static void heed_complaints(void)
{
    if (descriptors_are_out() && cause_is_named())
        end_shortage();
    hurry();
}

static void pause_between_attempts(int line)
{
    assert_int_equal(send(line, "", 1, MSG_NOSIGNAL), 1);
    assert_int_equal(recv(line, &(char){0}, 1, 0), 1);
    clock_leap(LONG_AFTER_MS);
    pair_port++; /* A request of the first attempt may still be on its way. */
}

pid_t start_process(void)
{
    pid_t pid = fork();
    assert_true(pid >= 0);
    if (pid == 0)
        prctl(PR_SET_PDEATHSIG, SIGKILL);
    return pid;
}

static int await_process(pid_t pid)
{
    int status;
    assert_int_equal(waitpid(pid, &status, 0), pid);
    return status;
}

static void play_other_party(const int lines[LINES])
{
    attempt(running->play, !running->first, lines[FIRST_ATTEMPT], hurry);
    pause_between_attempts(lines[BETWEEN]);
    assert_true(attempt(running->play, !running->first, lines[SECOND_ATTEMPT], hurry));
}

static pid_t start_other_party(int lines[LINES])
{
    int ends[LINES][2];
    for (int i = 0; i < LINES; i++)
        OK(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends[i]));
    pid_t pid = start_process();
    for (int i = 0; i < LINES; i++) {
        lines[i] = ends[i][pid == 0];
        close(ends[i][pid != 0]);
    }
    clock_start();
    is_subject = pid != 0;
    if (is_subject)
        return pid;
    assert_int_equal(recv(lines[BETWEEN], &(char){0}, 1, 0), 1);
    play_other_party(lines);
    _exit(0);
}

/* A measure that is taken too early can only be too generous. */
static void measure_usual(struct census *usual)
{
    for (int i = 0; i < 5; i++) {
        clock_leap(LONG_AFTER_MS);
        poll(NULL, 0, TICK_MS);
    }
    census_take(usual);
}

static void assert_nothing_leaked(const struct census *usual)
{
    struct census census;
    for (uint64_t start = milliseconds();; poll(NULL, 0, 1)) {
        clock_leap(LONG_AFTER_MS);
        census_take(&census);
        const char *excess = census_excess(&census, usual);
        if (!excess)
            return;
        if (milliseconds() - start > PATIENCE_MS)
            fail_msg("%s have leaked", excess);
    }
}

static void play_subject(struct trial *trial)
{
    int lines[LINES];
    pid_t other = start_other_party(lines);
    if (trial->busy)
        make_old_connection();
    assert_int_equal(send(lines[BETWEEN], "", 1, MSG_NOSIGNAL), 1);

    if (trial->points)
        failure_arm(trial->points, &trial->failure);
    trial->gave_up = !attempt(trial->play, trial->first, lines[FIRST_ATTEMPT], heed_complaints);
    failure_disarm();
    end_shortage();
    pause_between_attempts(lines[BETWEEN]);
    /* Without a capture, writev writes only explanations, and one that is lost cannot say why. */
    bool disk_was_full = trial->failure.error == ENOSPC &&
                         (trial->capture >= 0 || strcmp(trial->failure.call, "writev") != 0);
    if (trial->gave_up || disk_was_full)
        assert_cause_is_named();
    assert_old_connection_works();
    /* As often as in a trial with a shortage, since --strict keeps a trace of each region. */
    if (!trial->points)
        assert_old_connection_works();

    fprintf(stderr, "trying again\n");
    assert_true(attempt(trial->play, trial->first, lines[SECOND_ATTEMPT], hurry));
    assert_int_equal(await_process(other), 0);
    if (trial->capture >= 0)
        assert_capture_is_whole(trial->capture);
    if (trial->usual.descriptors)
        assert_nothing_leaked(&trial->usual);
    else
        measure_usual(&trial->usual);
}

static void report(const struct trial *trial, int status)
{
    const struct failure *failure = &trial->failure;
    printf("# %s: the %s party, %s, ended with status %#x", trial->name,
           trial->first ? "first" : "second", trial->busy ? "busy" : "new", status);
    if (failure->error)
        printf(" after %s in %s; addr2line -fipe %s", strerrorname_np(failure->error),
               failure->call, library_name());
    for (size_t i = 0; i < COUNT(failure->stack) && failure->stack[i]; i++)
        printf(" %#lx", failure->stack[i] - 1);
    printf("\n");
    for (char *rest = read_log(trial), *line; (line = strsep(&rest, "\n")) && rest;)
        printf("#   %s\n", line);
    fflush(stdout);
}

bool trial_run(struct trial *trial)
{
    running = trial;
    trial->failure = (struct failure){0};
    trial->gave_up = false;
    trial->leaps[0] = trial->leaps[1] = 0;
    OK(ftruncate(trial->log, 0));
    if (trial->capture >= 0)
        OK(ftruncate(trial->capture, 0));
    fflush(stdout);
    pid_t subject = start_process();
    if (subject == 0) {
        alarm(4 * PATIENCE_MS / 1000);
        dup2(trial->log, STDOUT_FILENO);
        dup2(trial->log, STDERR_FILENO);
        play_subject(trial);
        _exit(0);
    }
    int status = await_process(subject);
    if (status != 0)
        report(trial, status);
    return status == 0;
}
