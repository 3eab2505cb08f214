#include "cli/top_sample.h"

#include <errno.h>
#include <stdlib.h>

#include "base/text.h"

static int compare_qps(const void *a, const void *b)
{
    uint32_t first = *(const uint32_t *)a, second = *(const uint32_t *)b;
    return (first > second) - (first < second);
}

static int compare_processes(const void *a, const void *b)
{
    const struct process *first = a, *second = b;
    return first->host != second->host ? (int)(first->host - second->host)
                                       : first->pid - second->pid;
}

static void take_reply(struct control_client *client, pid_t pid, const struct reply *reply, int fd)
{
    struct sample *sample = container_of(client, struct sample, audience.client);
    struct process *grown = reallocarray(sample->processes, sample->count + 1, sizeof(*grown));
    sample->out_of_memory |= !grown;
    if (!grown)
        return;
    sample->processes = grown;
    struct process *process = &grown[sample->count++];
    *process = (struct process){.host = sample->audience.host,
                                .pid = pid,
                                .node = client->node,
                                .stopped = reply->error == -EAGAIN};
    process->now = reply->error ? NULL : snapshot_read(fd, reply->snapshot_size);
    if (process->now)
        qsort(process->now->qps, process->now->qp_count, sizeof(struct snapshot_qp), compare_qps);
    else
        snprintf(process->silence, sizeof(process->silence), "%s",
                 reply->error ? reply->cause : cause_text());
    text_make_printable(process->silence, sizeof(process->silence));
}

struct sample *sample_take(const struct audience *audience, const struct sample *earlier)
{
    struct sample *sample = calloc(1, sizeof(*sample));
    int result = 0;
    if (sample) {
        sample->audience = *audience;
        sample->audience.client.take = take_reply;
        result = audience_ask(&sample->audience);
    }
    if (!sample || sample->out_of_memory)
        result = refuse(ENOMEM, "there is no memory for a sample");
    if (result < 0) {
        sample_free(sample);
        return NULL;
    }
    if (sample->count == 0)
        return sample;
    qsort(sample->processes, sample->count, sizeof(struct process), compare_processes);
    for (uint32_t i = 0; earlier && earlier->count && i < sample->count; i++) {
        struct process *process = &sample->processes[i];
        const struct process *same = bsearch(process, earlier->processes, earlier->count,
                                             sizeof(*process), compare_processes);
        /* Processes of another pid namespace are all pid 0, and cannot be told apart. */
        process->before = same && process->pid ? same->now : NULL;
    }
    return sample;
}

void sample_free(struct sample *sample)
{
    for (uint32_t i = 0; sample && i < sample->count; i++)
        free(sample->processes[i].now);
    if (sample)
        free(sample->processes);
    free(sample);
}

const struct snapshot_qp *snapshot_find_qp(const struct snapshot *snapshot, uint32_t number)
{
    /* The number comes first, and is all that is compared. */
    return bsearch(&number, snapshot->qps, snapshot->qp_count, sizeof(struct snapshot_qp),
                   compare_qps);
}

/* A count that has gone back was reset. */
static double rate(const struct process *process, int64_t change)
{
    uint64_t time = process->now->time - process->before->time;
    return change > 0 && time > 0 ? (double)change * (double)SECOND / (double)time : 0;
}

static double counter_rate(const struct process *process, enum counter counter)
{
    return rate(process, (int64_t)(process->now->counters.values[counter] -
                                   process->before->counters.values[counter]));
}

struct rates process_byte_rates(const struct process *process)
{
    if (!process->before)
        return (struct rates){0};
    return (struct rates){counter_rate(process, COUNTER_SENT_BYTES),
                          counter_rate(process, COUNTER_RECEIVED_BYTES)};
}

struct rates qp_message_rates(const struct process *process, const struct snapshot_qp *qp)
{
    const struct snapshot *before = process->before;
    const struct snapshot_qp *same = before ? snapshot_find_qp(before, qp->number) : NULL;
    if (!same)
        return (struct rates){0};
    return (struct rates){rate(process, (int32_t)(qp->sent - same->sent)),
                          rate(process, (int32_t)(qp->received - same->received))};
}

const char *process_link_name(const struct process *process)
{
    static const char *const names[] = {
        [LINK_ROCE] = "roce", [LINK_IB] = "ib", [LINK_IWARP] = "iwarp"};
    return names[process->now->link];
}

struct address_text qp_peer_address(const struct snapshot_qp *qp)
{
    struct address_text address = {""};
    if (qp->peer_lid)
        snprintf(address.text, sizeof(address.text), "LID %u", qp->peer_lid);
    else if (!gid_is_zero(&qp->peer_gid))
        address = gid_text(&qp->peer_gid);
    return address;
}
