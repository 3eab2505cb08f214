#include <ucp/api/ucp.h>

#include "base/digest.h"
#include "cache.h"

static ucp_context_h ucx;

void cache_open(void)
{
    ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_RMA};
    CHECK(ucp_init(&params, NULL, &ucx) == UCS_OK);
}

uint64_t cache_key(void *bytes, size_t length)
{
    ucp_mem_map_params_t place = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS |
                                                UCP_MEM_MAP_PARAM_FIELD_LENGTH,
                                  .address = bytes,
                                  .length = length};
    ucp_mem_h memory;
    void *packed;
    size_t size;
    CHECK(ucp_mem_map(ucx, &place, &memory) == UCS_OK);
    CHECK(ucp_rkey_pack(ucx, memory, &packed, &size) == UCS_OK);
    uint64_t key = digest_of(packed, size);
    ucp_rkey_buffer_release(packed);
    CHECK(ucp_mem_unmap(ucx, memory) == UCS_OK);
    return key;
}
