/* A sample as one line of JSON. */
#include <jansson.h>

#include "cli/top_sample.h"
#include "core/qp.h"

static const char *const counter_names[COUNTER_COUNT] = {
    [COUNTER_SENT_PACKETS] = "sent_packets",
    [COUNTER_SENT_BYTES] = "sent_bytes",
    [COUNTER_RECEIVED_PACKETS] = "received_packets",
    [COUNTER_RECEIVED_BYTES] = "received_bytes",
    [COUNTER_MULTICAST_SENT] = "multicast_sent",
    [COUNTER_MULTICAST_RECEIVED] = "multicast_received",
    [COUNTER_SEND_DISCARDS] = "send_discards",
    [COUNTER_RECEIVE_ERRORS] = "receive_errors",
    [COUNTER_RECEIVE_DISCARDS] = "receive_discards",
    [COUNTER_BAD_PKEY] = "bad_pkey",
    [COUNTER_BAD_QKEY] = "bad_qkey",
    [COUNTER_OUT_OF_BUFFER] = "out_of_buffer",
    [COUNTER_OUT_OF_SEQUENCE] = "out_of_sequence",
    [COUNTER_DUPLICATE_REQUESTS] = "duplicate_requests",
    [COUNTER_RNR_NAKS_RECEIVED] = "rnr_naks_received",
    [COUNTER_SEQUENCE_NAKS_RECEIVED] = "sequence_naks_received",
    [COUNTER_ACK_TIMEOUTS] = "ack_timeouts",
    [COUNTER_REQUESTER_ERRORS] = "requester_errors",
    [COUNTER_RESPONDER_ERRORS] = "responder_errors",
};

static void put_number(json_t *object, const char *key, uint64_t value)
{
    json_object_set_new(object, key, json_integer((json_int_t)value));
}

/* An empty text is null. */
static void put_text(json_t *object, const char *key, const char *text)
{
    json_object_set_new(object, key, text[0] ? json_string(text) : json_null());
}

/* Returns `value`, which its new holder owns. */
static json_t *put(json_t *object, const char *key, json_t *value)
{
    return json_object_set_new(object, key, value) == 0 ? value : NULL;
}

static json_t *describe_qp(const struct process *process, const struct snapshot_qp *qp)
{
    json_t *object = json_object();
    struct rates rates = qp_message_rates(process, qp);
    put_number(object, "number", qp->number);
    put_text(object, "type", qp_type_name(qp->type));
    put_text(object, "state", qp_state_name(qp->state));
    put_number(object, "device", qp->device);
    put_number(object, "port", qp->port);
    put_text(object, "peer", qp_peer_address(qp).text);
    put(object, "peer_qp", qp->peer_qp ? json_integer(qp->peer_qp) : json_null());
    put_number(object, "sends", qp->sends);
    put_number(object, "send_capacity", qp->send_capacity);
    put_number(object, "receives", qp->receives);
    put_number(object, "receive_capacity", qp->receive_capacity);
    put_number(object, "sent", qp->sent);
    put_number(object, "received", qp->received);
    put(object, "sent_per_second", json_real(rates.sent));
    put(object, "received_per_second", json_real(rates.received));
    put_number(object, "retries", qp->retries);
    put_text(object, "last_error", qp->last_error);
    return object;
}

static json_t *describe_fault(const struct snapshot_fault *fault)
{
    return json_pack("{ss sI sI}", "rule", fault->rule, "matches", (json_int_t)fault->matches,
                     "strikes", (json_int_t)fault->strikes);
}

static json_t *describe_process(const struct process *process)
{
    const struct snapshot *now = process->now;
    json_t *object = json_object();
    if (process->host)
        put(object, "host", json_sprintf("host%u", process->host));
    put_number(object, "pid", (uint64_t)process->pid);
    put_text(object, "silent", process->silence);
    if (!now)
        return object;
    struct rates rates = process_byte_rates(process);
    put_text(object, "program", now->program);
    put_text(object, "link", process_link_name(process));
    put_number(object, "ports_down", now->ports_down);
    put_number(object, "regions", now->objects[OBJECT_MR]);
    put_number(object, "registered_bytes", now->registered_bytes);
    put(object, "sent_bytes_per_second", json_real(rates.sent));
    put(object, "received_bytes_per_second", json_real(rates.received));
    json_t *counters = put(object, "counters", json_object());
    for (int i = 0; i < COUNTER_COUNT; i++)
        put_number(counters, counter_names[i], now->counters.values[i]);
    json_t *faults = put(object, "faults", json_array());
    for (uint32_t i = 0; i < now->fault_count; i++)
        json_array_append_new(faults, describe_fault(&now->faults[i]));
    json_t *qps = put(object, "qps", json_array());
    for (uint32_t i = 0; i < now->qp_count; i++)
        json_array_append_new(qps, describe_qp(process, &now->qps[i]));
    return object;
}

void sample_print_json(const struct sample *sample, FILE *stream)
{
    json_t *object = json_object();
    put_text(object, "fabric", sample->audience.client.fabric);
    json_t *processes = put(object, "processes", json_array());
    for (uint32_t i = 0; i < sample->count; i++)
        json_array_append_new(processes, describe_process(&sample->processes[i]));
    json_dumpf(object, stream, JSON_COMPACT | JSON_REAL_PRECISION(6));
    fputc('\n', stream);
    json_decref(object);
}
