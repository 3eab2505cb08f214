/* A sample as a table for people. */
#include <inttypes.h>

#include "cli/top_sample.h"
#include "core/qp.h"

/* 80 columns. */
#define ROW "  %-8s %-4s %-5s %-21s %7s %8s %5s %5s %7s\n"

struct cell {
    char text[64];
};

static struct cell scaled(double value)
{
    static const char *const prefixes[] = {"", "k", "M", "G", "T"};
    struct cell cell;
    size_t prefix = 0;
    for (; value >= 999.5 && prefix + 1 < ARRAY_SIZE(prefixes); prefix++)
        value /= 1000;
    snprintf(cell.text, sizeof(cell.text), "%.*f%s", prefix > 0 && value < 99.95, value,
             prefixes[prefix]);
    return cell;
}

static struct cell depth(uint32_t used, uint32_t capacity)
{
    struct cell cell;
    snprintf(cell.text, sizeof(cell.text), "%u/%u", used, capacity);
    return cell;
}

static void print_qp(const struct process *process, const struct snapshot_qp *qp, FILE *stream)
{
    struct cell number, peer;
    struct rates rates = qp_message_rates(process, qp);
    snprintf(number.text, sizeof(number.text), "%#x", qp->number);
    snprintf(peer.text, sizeof(peer.text), qp->peer_qp ? "%s/%#x" : "%s", qp_peer_address(qp).text,
             qp->peer_qp);
    fprintf(stream, ROW, number.text, qp_type_name(qp->type), qp_state_name(qp->state),
            peer.text[0] ? peer.text : "-", depth(qp->sends, qp->send_capacity).text,
            depth(qp->receives, qp->receive_capacity).text, scaled(rates.sent).text,
            scaled(rates.received).text, scaled(qp->retries).text);
    if (qp->last_error[0])
        fprintf(stream, "    %s\n", qp->last_error);
}

static void print_process(const struct process *process, FILE *stream)
{
    const struct snapshot *now = process->now;
    struct rates rates = process_byte_rates(process);
    fprintf(stream, "%s on %s%s, %sB registered, %sB/s out, %sB/s in\n", now->program,
            process_link_name(process), now->ports_down ? " (port down)" : "",
            scaled((double)now->registered_bytes).text, scaled(rates.sent).text,
            scaled(rates.received).text);
    for (uint32_t i = 0; i < now->fault_count; i++)
        fprintf(stream, "  fault %s: struck %" PRIu64 "\n", now->faults[i].rule,
                now->faults[i].strikes);
    if (now->qp_count > 0)
        fprintf(stream, ROW, "QP", "TYPE", "STATE", "PEER", "SENDS", "RECEIVES", "OUT/s", "IN/s",
                "RETRIES");
    for (uint32_t i = 0; i < now->qp_count; i++)
        print_qp(process, &now->qps[i], stream);
}

void sample_print_table(const struct sample *sample, FILE *stream)
{
    fprintf(stream, "fabric %s: %u process%s\n", sample->audience.client.fabric, sample->count,
            sample->count == 1 ? "" : "es");
    for (uint32_t i = 0; i < sample->count; i++) {
        const struct process *process = &sample->processes[i];
        fputc('\n', stream);
        if (process->host)
            fprintf(stream, "host%u, ", process->host);
        fprintf(stream, "pid %d: ", process->pid);
        if (process->now)
            print_process(process, stream);
        else
            fprintf(stream, "%s\n", process->silence);
    }
}
