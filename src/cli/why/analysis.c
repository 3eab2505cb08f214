#include "cli/why/analysis.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "base/quantity.h"
#include "base/text.h"
#include "os/system.h"
#include "os/threads.h"

/* What has not moved between two samples counts as stuck. */
#define GAP_MS 250

void blame(struct patient *patient, enum reason_kind kind, const char *format, ...)
{
    uint32_t place = patient->reasons[kind].count++;
    va_list arguments;
    va_start(arguments, format);
    if (place < REASONS_OF_A_KIND &&
        vasprintf(&patient->reasons[kind].texts[place], format, arguments) < 0)
        patient->reasons[kind].texts[place] = NULL;
    va_end(arguments);
}

enum reason_kind first_reason(const struct patient *patient)
{
    enum reason_kind kind = 0;
    while (kind < REASON_KINDS && patient->reasons[kind].count == 0)
        kind++;
    return kind;
}

void depend(const struct analysis *analysis, struct patient *patient, const struct patient *other,
            enum dependence dependence)
{
    uint8_t *known = &patient->depends[other - analysis->patients];
    if (other != patient && dependence > *known)
        *known = (uint8_t)dependence;
}

const struct fact *fact_next(const struct snapshot *snapshot, const struct fact *after,
                             enum fact_kind kind)
{
    const struct fact *facts = snapshot_facts(snapshot);
    for (const struct fact *fact = after ? after + 1 : facts; fact < facts + snapshot->fact_count;
         fact++)
        if (fact->kind == kind)
            return fact;
    return NULL;
}

static bool is_same(const struct fact *a, const struct fact *b)
{
    return a->kind == b->kind && a->handle == b->handle && a->channel == b->channel;
}

const struct fact *fact_before(const struct patient *patient, const struct fact *fact)
{
    const struct snapshot *before = patient->process->before;
    if (!before)
        return NULL;
    /* It is nearly always as far from the end as it was. */
    const struct snapshot *now = patient->process->now;
    size_t rest = (size_t)(snapshot_facts(now) + now->fact_count - fact);
    if (rest <= before->fact_count &&
        is_same(snapshot_facts(before) + before->fact_count - rest, fact))
        return snapshot_facts(before) + before->fact_count - rest;
    for_each_fact(earlier, before, fact->kind) if (is_same(earlier, fact)) return earlier;
    return NULL;
}

/* The channels are the first facts. */
bool channel_is_watched(const struct patient *patient, int32_t channel)
{
    const struct snapshot *now = patient->process->now;
    const struct fact *facts = snapshot_facts(now);
    for (uint32_t i = 0; i < now->fact_count && facts[i].kind == FACT_CHANNEL; i++)
        if (facts[i].channel == channel)
            return facts[i].events.wait != CHANNEL_UNWATCHED;
    return false;
}

static void add_doing(struct patient *patient, const char *text)
{
    size_t used = strlen(patient->doing);
    if (!strstr(patient->doing, text) && used + strlen(text) + 3 < sizeof(patient->doing))
        snprintf(patient->doing + used, sizeof(patient->doing) - used, "%s%s", used ? "; " : "",
                 text);
}

static void describe_doing(struct patient *patient)
{
    static const char *const waits[][2] = {
        [MAILBOX_COMPLETIONS] = {"waits in ibv_get_cq_event", "waits on a completion channel"},
        [MAILBOX_ASYNCHRONOUS] = {"waits in ibv_get_async_event", "waits on async_fd"},
        [MAILBOX_CONNECTIONS] = {"waits in rdma_get_cm_event", "waits on an rdma_cm channel"},
        [MAILBOX_MADS] = {"waits in umad_recv", "waits for a MAD"},
    };
    const struct snapshot *now = patient->process->now;
    bool destroys = false;
    for_each_fact(receipts, now, FACT_RECEIPTS) destroys |= receipts->receipts.blocks;
    if (destroys)
        add_doing(patient, "waits for events to be acknowledged");
    if (patient->polls)
        add_doing(patient, "polls for completions");
    for_each_fact(channel, now, FACT_CHANNEL) if (channel->events.wait != CHANNEL_UNWATCHED &&
                                                  channel->events.kind < ARRAY_SIZE(waits))
        add_doing(patient, waits[channel->events.kind][channel->events.wait == CHANNEL_POLLED]);
    /* A thread that polls or destroys may be caught running, asleep or at the device's lock. */
    for_each_fact(thread, now, FACT_THREAD) if (!(patient->polls || destroys) ||
                                                thread->thread.activity >= THREAD_IN_POLL)
        add_doing(patient, thread->thread.activity == THREAD_RUNS ? "runs, and does not poll a CQ"
                                                                  : thread->text);
    if (!patient->doing[0])
        add_doing(patient, "is not waiting in a call of the device's");
}

static uint64_t messages_since(const struct snapshot *now, const struct snapshot *before)
{
    uint64_t count = 0;
    for (const struct snapshot_qp *qp = now->qps; qp < now->qps + now->qp_count; qp++) {
        const struct snapshot_qp *same = snapshot_find_qp(before, qp->number);
        if (same && same->state == qp->state)
            count += (uint32_t)(qp->sent - same->sent) + (uint32_t)(qp->received - same->received);
    }
    return count;
}

static void admit(struct patient *patient)
{
    const struct process *process = patient->process;
    const struct snapshot *now = process->now, *before = process->before;
    char program[sizeof(now->program)] = "", host[24] = "";
    if (!now &&
        system_read_thread_file(process->pid, process->pid, "comm", program, sizeof(program)))
        program[strcspn(program, "\n")] = '\0';
    text_make_printable(program, sizeof(program));
    if (process->host)
        snprintf(host, sizeof(host), " on host%u", process->host);
    snprintf(patient->name, sizeof(patient->name), "pid %d (%s)%s", process->pid,
             now ? now->program : program, host);
    if (!now) {
        add_doing(patient, process->stopped ? "is stopped" : "does not answer");
        blame(patient, REASON_STOPPED, "%s",
              process->stopped ? "a signal or a debugger has stopped it, and so its device too"
                               : process->silence);
        return;
    }
    uint64_t messages = before ? messages_since(now, before) : 0;
    patient->polls = before && now->polls != before->polls;
    patient->busy = messages > 0;
    if (patient->busy)
        blame(patient, REASON_BUSY, "it is making progress: %" PRIu64 " message%s in the last %s",
              messages, plural(messages), quantity_format_time(now->time - before->time).text);
    describe_doing(patient);
}

static void examine(const struct analysis *analysis, struct patient *patient)
{
    const struct snapshot *now = patient->process->now;
    examine_requests(analysis, patient);
    if (!patient->busy)
        examine_completions(analysis, patient);
    examine_events(analysis, patient);
    for (const struct snapshot_fault *fault = now->faults; fault < now->faults + now->fault_count;
         fault++)
        if (fault->strikes > 0)
            blame(patient, REASON_FAULT, "the fault \"%s\" has struck %" PRIu64 " time%s",
                  fault->rule, fault->strikes, plural(fault->strikes));
    for (uint32_t i = 0; i < now->qp_count && first_reason(patient) > REASON_IDLE; i++)
        if (now->qps[i].sends > 0)
            blame(patient, REASON_BUSY, "QP %#x has just begun a request", now->qps[i].number);
}

int analysis_run(struct analysis *analysis, const struct audience *audience)
{
    struct audience everyone = *audience;
    everyone.only_host = 0;
    everyone.client.only_pid = 0;
    everyone.client.question.kind = QUESTION_WAITS;
    *analysis = (struct analysis){.earlier = sample_take(&everyone, NULL)};
    if (!analysis->earlier)
        return -EIO;
    poll(NULL, 0, analysis->earlier->count ? GAP_MS : 0);
    analysis->latest = sample_take(&everyone, analysis->earlier);
    if (!analysis->latest)
        return -EIO;
    uint32_t count = analysis->latest->count;
    analysis->patients = calloc(count + 1, sizeof(struct patient));
    for (uint32_t i = 0; i < count; i++) {
        struct patient *patient = analysis->patients ? &analysis->patients[i] : NULL;
        if (!patient || !(patient->depends = calloc(count, 1))) {
            cause_set("there is no memory to look at %u processes", count);
            return -ENOMEM;
        }
        patient->process = &analysis->latest->processes[i];
        admit(patient);
        analysis->count++;
    }
    for (uint32_t i = 0; i < count; i++)
        if (analysis->latest->processes[i].now)
            examine(analysis, &analysis->patients[i]);
    for (uint32_t i = 0; i < count; i++)
        if (first_reason(&analysis->patients[i]) > REASON_IDLE)
            blame(&analysis->patients[i], REASON_IDLE,
                  "RDMA is idle, and is not the cause: no request is outstanding, and no "
                  "completion or connection is awaited");
    cycles_find(analysis);
    return 0;
}

void analysis_free(struct analysis *analysis)
{
    for (uint32_t i = 0; i < analysis->count; i++) {
        struct patient *patient = &analysis->patients[i];
        for (int kind = 0; kind < REASON_KINDS; kind++)
            for (int j = 0; j < REASONS_OF_A_KIND; j++)
                free(patient->reasons[kind].texts[j]);
        for (uint32_t j = 0; j < patient->request_count; j++)
            free(patient->requests[j].obstacle);
        free(patient->depends);
    }
    free(analysis->patients);
    sample_free(analysis->earlier);
    sample_free(analysis->latest);
}
