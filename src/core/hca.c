#include "core/hca.h"

#include <errno.h>
#include <stdlib.h>

#include "base/random.h"
#include "core/interfaces.h"
#include "core/strict/strict.h"
#include "core/subnet.h"
#include "core/transport.h"

int hca_init(struct hca *hca, const struct hca_ops *ops, const struct settings *settings,
             const struct host *host, uint64_t (*clock)(void), uint64_t entropy)
{
    *hca = (struct hca){
        .ops = ops, .clock = clock, .random = entropy, .settings = *settings, .host = *host};
    engines_init(&hca->engines);
    if (!ops->runs_in_parallel || !ops->runs_in_parallel(settings))
        hca_serialize(hca);
    list_init(&hca->groups);
    list_init(&hca->flows);
    list_init(&hca->xrcds);
    uint32_t key_bits = settings_adapter(settings)->key_bits;
    key_cipher_init(&hca->cipher, random_next(&hca->random), key_bits ? key_bits : 32);
    if (settings->strict && strict_start(hca))
        return -ENOMEM;
    for (uint32_t i = 0; i < settings->devices; i++) {
        int error = device_init(&hca->devices[i], hca, i);
        if (error) {
            hca_destroy(hca);
            return error;
        }
    }
    for (uint32_t i = 0; i < settings->devices && subnet_spans_cluster(hca); i++)
        subnet_place_device(&hca->devices[i], settings->cluster->host);
    interfaces_follow(hca);
    return 0;
}

void hca_destroy(struct hca *hca)
{
    subnet_free_images(hca);
    for (uint32_t i = 0; i < hca->settings.devices; i++)
        free(hca->devices[i].ports);
    strict_stop(hca);
    for (uint32_t i = 0; i < ENGINE_COUNT; i++)
        table_free(&hca->qps[i]);
    table_free(&hca->srqs);
    table_free(&hca->short_srqs);
    table_free(&hca->keys);
    free(hca->faults);
}

int hca_start(struct hca *hca)
{
    return hca->node ? 0 : hca->ops->start(hca);
}

void hca_recall_grants(struct hca *hca)
{
    if (hca->ops->recall_grants)
        hca->ops->recall_grants(hca);
}
