/* Programs that serve a management class. A MAD for a port arrives in the process that sent it;
 * this passes a request on to the process that serves its class, and the response back. */
#pragma once

#include "device/gsi.h"

/* What a request asks for. `oui` is 0 but in the second range of vendor classes. */
struct mad_service {
    uint8_t management_class, class_version;
    uint32_t oui;
};

/* The descriptors that hold a service. */
struct mad_service_claim {
    int claim, signpost;
};

void mad_services_start(void);

struct mad_service mad_service_of(const uint8_t mad[MAD_SIZE]);

/* One process at a time has a service of a port. Fails with -EADDRINUSE. */
int mad_service_claim(const struct port *port, const struct mad_service *service,
                      struct mad_service_claim *claim);
void mad_service_release(struct mad_service_claim *claim);

/* Remembers who sent a request that this process is going to answer. */
void mad_service_note_request(const struct mad *mad);

/* Sends `message` as gsi_send() would the bytes of `mad`, in RMPP segments if it is `segmented`. */
int mad_send_message(struct mad *mad, const uint8_t *message, uint32_t length, bool segmented,
                     uint32_t node);

/* The upper half of the transaction IDs of a new agent's requests. */
uint32_t mad_transaction_prefix(struct hca *hca);
