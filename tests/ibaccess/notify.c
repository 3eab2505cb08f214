/* Notifications, on two devices of two ports. */
#include <unistd.h>

#include "support/support.h"

struct listener {
    IB_HANDLE handle;
    _Atomic int count;
    IB_NOTIFY_RECORD records[8];
};

static _Atomic int may_return, has_returned;

static void note(IB_NOTIFY_RECORD record)
{
    struct listener *listener = record.Context;
    listener->records[listener->count % 8] = record;
    listener->count++;
}

/* Callbacks run in order, and this waits for its own. */
static void settle_notifications(void)
{
    struct listener marker = {0};
    ok(iba_register_notify(note, &marker, IB_NOTIFY_CA_ADD | IB_NOTIFY_ON_REGISTER, IB_NOTIFY_SYNC,
                           &marker.handle));
    ok(iba_deregister_notify(marker.handle));
}

static void bounce(EUI64 port)
{
    set_port_state(port, PortStateDown);
    set_port_state(port, PortStateActive);
}

static void expect_record(const struct listener *listener, int index, IB_NOTIFY_TYPE type,
                          EUI64 guid)
{
    same(listener->records[index].EventType, type);
    same(listener->records[index].Guid, guid);
}

TEST(reports_the_present_state_before_registering_returns)
{
    struct listener all = {0};
    set_port_state(port_guid(1, 2), PortStateDown);
    ok(iba_register_notify(note, &all, IB_NOTIFY_ANY | IB_NOTIFY_ON_REGISTER, IB_NOTIFY_SYNC,
                           &all.handle));
    same(all.count, 5);
    expect_record(&all, 0, IB_NOTIFY_CA_ADD, ca_guid(1));
    expect_record(&all, 1, IB_NOTIFY_LID_EVENT, port_guid(1, 1));
    expect_record(&all, 2, IB_NOTIFY_CA_ADD, ca_guid(2));
    expect_record(&all, 4, IB_NOTIFY_LID_EVENT, port_guid(2, 2));
    ok(iba_deregister_notify(all.handle));
    set_port_state(port_guid(1, 2), PortStateActive);
    settle_notifications();
    same(all.count, 5);
}

TEST(reports_changes_by_mask_and_guid)
{
    struct listener downs = {0}, one = {0};
    EUI64 port = port_guid(2, 2);
    ok(iba_register_notify(note, &downs, IB_NOTIFY_PORT_DOWN, IB_NOTIFY_ASYNC, &downs.handle));
    ok(iba_register_guid_notify(port, note, &one, IB_NOTIFY_ANY, IB_NOTIFY_SYNC, &one.handle));
    bounce(port_guid(1, 1));
    bounce(port);
    settle_notifications();
    same(downs.count, 2);
    expect_record(&downs, 0, IB_NOTIFY_PORT_DOWN, port_guid(1, 1));
    same(one.count, 3);
    expect_record(&one, 0, IB_NOTIFY_PORT_DOWN, port);
    expect_record(&one, 1, IB_NOTIFY_PORT_UP, port);
    expect_record(&one, 2, IB_NOTIFY_LID_EVENT, port);
    ok(iba_deregister_notify(downs.handle));
    ok(iba_deregister_notify(one.handle));
}

static void leave(IB_NOTIFY_RECORD record)
{
    if (iba_deregister_notify(((struct listener *)record.Context)->handle) == FSUCCESS)
        note(record);
}

TEST(a_callback_may_end_its_own_registration)
{
    struct listener once = {0};
    ok(iba_register_notify(leave, &once, IB_NOTIFY_ANY | IB_NOTIFY_ON_REGISTER, IB_NOTIFY_ASYNC,
                           &once.handle));
    same(once.count, 1);
    invalid(iba_deregister_notify(once.handle));
}

static void linger(IB_NOTIFY_RECORD record)
{
    note(record);
    for (int i = 0; i < 30000 && !may_return; i++)
        usleep(1000);
    usleep(20000);
    has_returned = 1;
}

TEST(only_a_synchronous_registration_waits_for_its_callback)
{
    for (int waits = 0; waits < 2; waits++) {
        struct listener slow = {0};
        has_returned = 0;
        may_return = waits;
        ok(iba_register_notify(linger, &slow, IB_NOTIFY_PORT_DOWN,
                               waits ? IB_NOTIFY_SYNC : IB_NOTIFY_ASYNC, &slow.handle));
        bounce(port_guid(1, 1));
        await(slow.count == 1);
        ok(iba_deregister_notify(slow.handle));
        same(has_returned, waits);
        may_return = 1;
        settle_notifications();
    }
}

TEST(refuses_a_wrong_registration)
{
    IB_HANDLE handle;
    invalid(iba_register_notify(NULL, NULL, IB_NOTIFY_ANY, IB_NOTIFY_SYNC, &handle));
    invalid(iba_register_notify(note, NULL, IB_NOTIFY_ANY, IB_NOTIFY_SYNC, NULL));
    invalid(iba_register_notify(note, NULL, IB_NOTIFY_ANY, 2, &handle));
    invalid(iba_deregister_notify(a.ca));
    ok(iba_register_notify(note, NULL, 0, IB_NOTIFY_SYNC, &handle));
    invalid(iba_close_ca(handle));
    ok(iba_deregister_notify(handle));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CASE(reports_the_present_state_before_registering_returns),
        CASE(reports_changes_by_mask_and_guid),
        CASE(a_callback_may_end_its_own_registration),
        CASE(only_a_synchronous_registration_waits_for_its_callback),
        CASE(refuses_a_wrong_registration),
    };
    isolate();
    setenv("SOFTHCA_DEVICES", "2", 1);
    setenv("SOFTHCA_PORTS", "2", 1);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
