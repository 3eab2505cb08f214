#include "protocol/iwarp/faults.h"

#include "core/fault.h"

static enum fault_operation operation_of(enum rdmap_opcode opcode)
{
    switch (opcode) {
    case RDMAP_WRITE:
        return FAULT_OP_WRITE;
    case RDMAP_READ_REQUEST:
        return FAULT_OP_READ;
    case RDMAP_READ_RESPONSE:
        return FAULT_OP_RESPONSE;
    default:
        return FAULT_OP_SEND;
    }
}

/* A stream that has no QP yet is taken to be on the first port. */
static struct fault_subject subject_of(struct stream *stream, enum rdmap_opcode opcode)
{
    const struct qp *qp = stream->qp;
    return (struct fault_subject){.port =
                                      qp && qp->port ? qp->port : &stream->hca->devices[0].ports[0],
                                  .peer = &stream->faults.peer,
                                  .qp_number = qp ? qp->number : 0,
                                  .operation = operation_of(opcode)};
}

size_t stream_seal_faulty(struct stream *stream, const struct rdmap_segment *segment, uint8_t *out)
{
    struct stream_faults *faults = &stream->faults;
    struct fpdu_writer *writer = &stream->sender.writer;
    uint32_t overhead = rdmap_overhead(segment->opcode);

    const struct fault_subject subject = subject_of(stream, segment->opcode);
    if (fault_strike(stream->hca, FAULT_DROP, &subject)) {
        faults->lost = true;
        faults->lost_opcode = segment->opcode;
    }
    /* TCP discards the copy, so it is only counted. */
    fault_strike(stream->hca, FAULT_DUPLICATE, &subject);
    const struct fault *late = fault_strike(stream->hca, FAULT_DELAY, &subject);
    if (late)
        faults->delay = max_u64(faults->delay, late->rule.delay);

    struct fault *damage = fault_strike(stream->hca, FAULT_CORRUPT, &subject);
    if (damage && damage->rule.good_crc && segment->length > 0)
        fault_flip_bit(damage, out + FPDU_LENGTH_SIZE + overhead, segment->length);
    size_t size = fpdu_seal(writer, out, overhead + segment->length);
    if (damage && !damage->rule.good_crc)
        fault_flip_bit(damage, out + size - 1, 1);
    return size;
}

bool stream_loses_again(struct stream *stream)
{
    const struct fault_subject subject = subject_of(stream, stream->faults.lost_opcode);
    return stream->faults.lost && fault_strike(stream->hca, FAULT_DROP, &subject);
}

bool stream_is_cut(struct stream *stream)
{
    const struct fault_subject subject = subject_of(stream, RDMAP_SEND);
    return subject.port->state != IBV_PORT_ACTIVE ||
           fault_strike(stream->hca, FAULT_PARTITION, &subject);
}
