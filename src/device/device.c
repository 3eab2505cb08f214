#include "device/device.h"

#include <errno.h>
#include <pthread.h>
#include <sched.h>

#include "core/fault.h"
#include "core/observe.h"
#include "core/strict/strict.h"
#include "core/xrc.h"
#include "device/absence.h"
#include "device/cm_service.h"
#include "device/control.h"
#include "device/gsi.h"
#include "device/management.h"
#include "device/network.h"
#include "device/route.h"
#include "device/thread.h"
#include "device/wire.h"
#include "device/xrc_sharing.h"
#include "diagnostics/explain.h"
#include "diagnostics/report.h"
#include "os/fd.h"
#include "os/ordering.h"
#include "os/system.h"
#include "protocol/ethernet/ethernet.h"

static struct adapter the_adapter;
static pthread_mutex_t creation_lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_bool created; /* Released once the adapter is whole. */

void device_open_journal(struct hca *hca)
{
    journal_open(hca->settings.cluster ? hca->settings.cluster->host : 0);
    observe_resources(hca);
}

static int start(struct hca *hca)
{
    struct adapter *adapter = adapter_of(hca);
    device_open_journal(hca);
    int error = loop_open(&hca_control(hca)->loop);
    if (!error)
        error = local_open(&adapter->ibs[0], &adapter->local);
    if (!error)
        error = network_start(hca);
    if (!error)
        error = wire_start(adapter);
    if (!error)
        error = control_start(hca);
    /* Whatever the cluster does from now on, it will tell this process. */
    if (!error)
        error = faults_review(hca);
    if (!error) {
        management_follow(hca);
        gsi_start(adapter);
        cm_service_start(adapter);
        error = thread_start(adapter);
    }
    if (!error)
        return 0;
    control_stop(false);
    wire_stop(adapter, false);
    network_stop(hca, false);
    if (adapter->local)
        local_close(adapter->local, false);
    adapter->local = NULL;
    loop_close(&hca_control(hca)->loop);
    return error;
}

static struct transport *transport_for(struct hca *hca, enum ibv_qp_type type)
{
    struct adapter *adapter = adapter_of(hca);
    if (hca_is_iwarp(hca))
        return &adapter->iwarp.transport;
    if (type != IBV_QPT_RAW_PACKET)
        return &adapter->ibs[0].transport;
    if (hca->settings.link == LINK_ROCE)
        return &adapter->ethernet.transport;
    cause_set("raw packet QPs need --link roce");
    return NULL;
}

/* Everything that needs one view of all traffic keeps the adapter serial. */
static bool runs_in_parallel(const struct settings *settings)
{
    return !settings->strict && !settings->capture && !settings->trace &&
           settings->abi == ABI_NATIVE && settings->link != LINK_IWARP && !ordering_is_hidden() &&
           !settings_shape_link(settings);
}

static void serve_after_delay(struct delay_line *line)
{
    struct adapter *adapter = container_of(line, struct adapter, delay_line);
    for (struct ib_transport *ib = adapter->ibs; ib < adapter->ibs + ENGINE_COUNT; ib++) {
        if (ib->same_host)
            ib_serve(ib->same_host);
        if (ib->wire)
            ib_serve(ib->wire);
    }
}

static void start_ib(struct adapter *adapter, struct engine *engine)
{
    struct ib_transport *ib = &adapter->ibs[engine->index];
    ib_transport_init(ib, &adapter->hca);
    ib->engine = engine;
    ib->find_route = route_find;
}

/* The other transports serve only a serial adapter, and so can stay with the control engine. */
static struct transport *transport_on(struct transport *transport, struct engine *engine)
{
    struct adapter *adapter = container_of(engine->engines, struct adapter, hca.engines);
    struct ib_transport *ib = &adapter->ibs[engine->index];
    if (transport != &adapter->ibs[0].transport)
        return transport;
    if (!ib->hca)
        start_ib(adapter, engine);
    return ib->same_host || local_add_engine(adapter->local, ib) == 0 ? &ib->transport : NULL;
}

static void revoke_key(struct hca *hca, uint32_t key)
{
    if (adapter_of(hca)->local)
        local_revoke(adapter_of(hca)->local, key);
}

static void recall_grants(struct hca *hca)
{
    if (adapter_of(hca)->local)
        local_recall_grants(adapter_of(hca)->local);
}

static void announce_removal(struct device *device)
{
    list_for_each (struct service_hook, hook, &adapter_of(device->hca)->hooks, link)
        if (hook->on_removal)
            hook->on_removal(device);
}

static int want_frames(struct hca *hca, bool wanted)
{
    (void)wanted;
    if (adapter_of(hca)->local)
        local_update_membership(adapter_of(hca)->local);
    return 0;
}

static int join(struct hca *hca, const union ibv_gid *group)
{
    wire_join(adapter_of(hca), group);
    return want_frames(hca, true);
}

static void leave(struct hca *hca, const union ibv_gid *group)
{
    wire_leave(adapter_of(hca), group);
    want_frames(hca, false);
}

static int share_node(struct hca *hca, uint32_t node, int listener)
{
    /* Requests for an XRC SRQ can come to a process that has no QP. */
    if (listener >= 0)
        wire_expect_xrc(adapter_of(hca));
    return local_share_node(adapter_of(hca)->local, node, listener);
}

static const struct hca_ops operations = {
    .start = start,
    .transport_for = transport_for,
    .xrc = &xrc_sharing,
    .runs_in_parallel = runs_in_parallel,
    .transport_on = transport_on,
    .expect_datagrams = wire_expect_datagrams,
    .refresh = network_refresh,
    .resolve = network_resolve,
    .explain_absence = absence_explain,
    .revoke = revoke_key,
    .announce_change = management_announce,
    .announce_removal = announce_removal,
    .recall_grants = recall_grants,
    .join = join,
    .leave = leave,
    .want_frames = want_frames,
    .share_node = share_node,
};

/* How long an exit waits for a peer that is not taking what has been sent to it. */
#define EXIT_PATIENCE (2 * SECOND)

/* A program may exit on its last message. It may also exit from a signal handler that interrupted
 * a holder of the lock, so the wait for that is bounded. */
__attribute__((destructor)) static void before_exit(void)
{
    struct hca *hca = &the_adapter.hca;
    if (!created || !engines_lock_within(&hca->engines, hca->strict ? SECOND : 100 * MILLISECOND))
        return;
    if (hca->strict)
        strict_exit(hca);
    for (struct ib_transport *ib = the_adapter.ibs; ib < the_adapter.ibs + ENGINE_COUNT; ib++)
        if (ib->hca)
            ib_release_delayed(ib, NEVER);
    for (uint64_t end = hca_now(hca) + EXIT_PATIENCE;
         the_adapter.local && local_send_backlogs(the_adapter.local) && hca_now(hca) < end;)
        sched_yield();
    iwarp_transport_deliver(&the_adapter.iwarp, EXIT_PATIENCE);
    journal_close();
    hca_unlock(&the_adapter.hca);
}

void device_expect_cancellation(void)
{
    lock_expect_cancellation();
    if (created)
        engines_for_each (engine, &the_adapter.hca.engines, the_adapter.hca.engines.started)
            lock_end_bias(&engine->own_lock);
}

void device_abandon_calls(void)
{
    if (!created)
        return;
    locks_abandon_leaves();
    engines_abandon(&the_adapter.hca.engines);
}

static void before_fork(void)
{
    hca_lock(&the_adapter.hca);
}

static void after_fork_in_parent(void)
{
    hca_unlock(&the_adapter.hca);
}

/* The child keeps its contexts, PDs, regions and CQs, and becomes a node of its own when it next
 * makes a QP. The QPs that it inherits stay the parent's. */
static void after_fork_in_child(void)
{
    struct adapter *adapter = &the_adapter;
    struct hca *hca = &adapter->hca;
    struct local *local = adapter->local;
    system_after_fork();
    mailboxes_after_fork();
    journal_after_fork();
    engines_stop_timers(&hca->engines);
    if (hca->strict)
        strict_after_fork(hca);
    faults_after_fork(hca);
    delay_line_clear(&adapter->delay_line);
    for (struct ib_transport *ib = adapter->ibs; ib < adapter->ibs + ENGINE_COUNT; ib++)
        if (ib->hca)
            ib_forget_delayed(ib);
    adapter->local = NULL;
    iwarp_transport_disown(&adapter->iwarp);
    list_for_each (struct service_hook, hook, &adapter->hooks, link)
        hook->after_fork(hook);
    for (uint32_t i = 0; i < hca->settings.devices; i++) {
        list_for_each (struct context, context, &hca->devices[i].contexts, link)
            list_for_each (struct qp, qp, &context->objects[OBJECT_QP], object.link)
                qp_disown(qp);
        for (uint8_t j = 0; j < hca->devices[i].port_count; j++)
            for (int counter = 0; counter < COUNTER_COUNT; counter++)
                port_clear_counter(&hca->devices[i].ports[j], counter);
    }
    xrc_after_fork(hca);
    control_stop(true);
    wire_stop(adapter, true);
    network_stop(hca, true);
    if (local)
        local_close(local, true);
    fd_close_all();
    hca->random ^= system_random();
    engines_after_fork(&hca->engines);
}

static int create(struct adapter *adapter)
{
    struct settings settings;
    struct host host;
    int error = settings_load(&settings);
    if (!error)
        error = cluster_join(&settings);
    if (error)
        return error;
    explain_set_quiet(settings.quiet);
    report_start(&settings);
    journal_prepare(&settings);
    error = host_scan(&host, settings.netdev);
    if (!error)
        error = hca_init(&adapter->hca, &operations, &settings, &host, system_now, system_random());
    if (error)
        return error;
    list_init(&adapter->hooks);
    delay_line_init(&adapter->delay_line, &adapter->hca, serve_after_delay);
    if (settings_shape_link(&settings))
        adapter->hca.delay_line = &adapter->delay_line;
    start_ib(adapter, hca_control(&adapter->hca));
    iwarp_transport_init(&adapter->iwarp, &adapter->hca);
    ethernet_init(&adapter->ethernet, &adapter->ibs[0]);
    if (settings.fault && (error = faults_add(&adapter->hca, settings.fault))) {
        hca_destroy(&adapter->hca);
        return refuse(-error, "SOFTHCA_FAULT: %s", cause_text());
    }
    if (pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child) != 0) {
        hca_destroy(&adapter->hca);
        return refuse(ENOMEM, "there is no memory to start the device");
    }
    return 0;
}

int device_get(struct hca **hca)
{
    int error = 0;
    if (!atomic_load_explicit(&created, memory_order_acquire)) {
        pthread_mutex_lock(&creation_lock);
        if (!created && (error = create(&the_adapter)) == 0)
            atomic_store_explicit(&created, true, memory_order_release);
        if (error)
            host_free(&the_adapter.hca.host);
        pthread_mutex_unlock(&creation_lock);
    }
    *hca = error ? NULL : &the_adapter.hca;
    return error;
}
