/* Which FPDUs injected faults strike. Everything here needs hca->faults. */
#pragma once

#include "protocol/iwarp/stream.h"

/* Seals the FPDU at `out` as fpdu_seal does, damaged if a rule says so. A loss or a delay is left
 * in stream->faults, for whoever has the socket. */
COLD size_t stream_seal_faulty(struct stream *stream, const struct rdmap_segment *segment,
                               uint8_t *out);

/* Whether an FPDU was lost, and is lost again when TCP repeats it. */
bool stream_loses_again(struct stream *stream);

/* Whether nothing passes either way: there is a partition, or the port is down. */
bool stream_is_cut(struct stream *stream);
