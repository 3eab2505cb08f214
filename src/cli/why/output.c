/* What `softhca why` prints. */
#include <inttypes.h>
#include <jansson.h>

#include "cli/why/analysis.h"
#include "core/qp.h"

#define LINES_OF_A_PROCESS 5
#define LINES_OF_A_KIND    2

static const char *const names[REASON_KINDS] = {
    [REASON_STOPPED] = "stopped",
    [REASON_UNACKNOWLEDGED] = "unacknowledged",
    [REASON_CQ_OVERRUN] = "cq-overrun",
    [REASON_NO_RECEIVE] = "no-receive",
    [REASON_CQ_NOT_ARMED] = "cq-not-armed",
    [REASON_SOLICITED_ONLY] = "solicited-only",
    [REASON_CQ_UNREAD] = "cq-unread",
    [REASON_EVENT_UNREAD] = "event-unread",
    [REASON_NOT_ACCEPTED] = "not-accepted",
    [REASON_NOT_ESTABLISHED] = "not-established",
    [REASON_SEND_QUEUE_PAUSED] = "send-queue-paused",
    [REASON_PORT_DOWN] = "port-down",
    [REASON_PEER_STOPPED] = "peer-stopped",
    [REASON_PEER_GONE] = "peer-gone",
    [REASON_PEER_NOT_READY] = "peer-not-ready",
    [REASON_PEER_HAS_NO_RECEIVE] = "peer-has-no-receive",
    [REASON_NO_ANSWER] = "no-answer",
    [REASON_CONNECTING] = "connecting",
    [REASON_QP_FAILED] = "qp-failed",
    [REASON_NO_EVENT_DUE] = "no-event-due",
    [REASON_DROPPED] = "dropped",
    [REASON_UNSIGNALLED] = "unsignalled",
    [REASON_QP_NOT_CONNECTED] = "qp-not-connected",
    [REASON_NOTHING_POSTED] = "nothing-posted",
    [REASON_FAULT] = "fault",
    [REASON_BUSY] = "busy",
    [REASON_AWAITS_MESSAGE] = "awaits-message",
    [REASON_AWAITS_CONNECTION] = "awaits-connection",
    [REASON_IDLE] = "idle",
    [REASON_ASIDE] = "aside",
};

static void print_cycle(void *stream, struct patient *const *members, uint32_t count)
{
    fprintf(stream, "Deadlock: %s", members[0]->name);
    for (uint32_t i = 1; i <= count; i++)
        fprintf(stream, "%s waits for %s", i > 1 ? ", which" : "", members[i % count]->name);
    fputs(".\n", stream);
}

static void print_patient(const struct patient *patient, void *stream)
{
    uint32_t lines = 0, left_out = 0;
    fprintf(stream, "%s %s\n", patient->name, patient->doing);
    for (int kind = 0; kind < REASON_KINDS; kind++) {
        for (uint32_t i = 0; i < patient->reasons[kind].count; i++) {
            if (i >= LINES_OF_A_KIND || lines == LINES_OF_A_PROCESS ||
                !patient->reasons[kind].texts[i])
                left_out++;
            else
                fprintf(stream, "  %s%s\n", lines++ ? "also, " : "",
                        patient->reasons[kind].texts[i]);
        }
    }
    if (left_out)
        fprintf(stream, "  and %u more\n", left_out);
}

/* The one with the likeliest cause comes first. */
static void visit_in_order(const struct analysis *analysis,
                           void (*visit)(const struct patient *patient, void *argument),
                           void *argument)
{
    for (enum reason_kind kind = 0; kind < REASON_KINDS; kind++)
        for (uint32_t i = 0; i < analysis->count; i++)
            if (analysis->patients[i].shown && first_reason(&analysis->patients[i]) == kind)
                visit(&analysis->patients[i], argument);
}

void analysis_print(const struct analysis *analysis, FILE *stream)
{
    cycles_visit(analysis, print_cycle, stream);
    visit_in_order(analysis, print_patient, stream);
}

static json_t *identify(const struct patient *patient)
{
    char host[24];
    snprintf(host, sizeof(host), "host%u", patient->process->host);
    return json_pack("{s:i, s:s*}", "pid", patient->process->pid, "host",
                     patient->process->host ? host : NULL);
}

static void add_cycle(void *cycles, struct patient *const *members, uint32_t count)
{
    json_t *cycle = json_array();
    for (uint32_t i = 0; i < count; i++)
        json_array_append_new(cycle, identify(members[i]));
    json_array_append_new(cycles, cycle);
}

static json_t *describe_request(const struct outstanding *request)
{
    const struct snapshot_qp *qp = request->qp;
    char wr_id[24];
    snprintf(wr_id, sizeof(wr_id), "%" PRIu64, qp->oldest.wr_id);
    return json_pack("{s:i, s:s, s:s, s:I, s:f, s:i, s:o?}", "qp", qp->number, "wr_id", wr_id,
                     "opcode", request_name((uint8_t)qp->oldest.opcode), "bytes",
                     (json_int_t)qp->oldest.length, "least_age", (double)qp->oldest.age / SECOND,
                     "behind", qp->sends - 1, "blocked_by", json_string(request->obstacle));
}

static void add_patient(const struct patient *patient, void *processes)
{
    json_t *reasons = json_array(), *requests = json_array(), *process = identify(patient);
    for (int kind = 0; kind < REASON_KINDS; kind++)
        for (uint32_t i = 0; i < min_u32(patient->reasons[kind].count, REASONS_OF_A_KIND); i++)
            json_array_append_new(reasons,
                                  json_pack("{s:s, s:o?, s:i}", "kind", names[kind], "message",
                                            json_string(patient->reasons[kind].texts[i]), "of_kind",
                                            patient->reasons[kind].count));
    for (uint32_t i = 0; i < patient->request_count; i++)
        json_array_append_new(requests, describe_request(&patient->requests[i]));
    const struct snapshot *now = patient->process->now;
    json_object_update_new(
        process, json_pack("{s:s?, s:o?, s:o, s:o}", "program", now ? now->program : NULL, "doing",
                           json_string(patient->doing), "reasons", reasons, "requests", requests));
    json_array_append_new(processes, process);
}

void analysis_print_json(const struct analysis *analysis, FILE *stream)
{
    json_t *cycles = json_array(), *processes = json_array();
    cycles_visit(analysis, add_cycle, cycles);
    visit_in_order(analysis, add_patient, processes);
    json_t *whole = json_pack("{s:o, s:o}", "cycles", cycles, "processes", processes);
    json_dumpf(whole, stream, JSON_COMPACT | JSON_REAL_PRECISION(6));
    fputc('\n', stream);
    json_decref(whole);
}
