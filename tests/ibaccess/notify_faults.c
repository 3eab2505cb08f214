/* The notifications that only injected faults bring about. Those strike once the adapter starts,
 * which the first registration does. */
#include "support/support.h"

static _Atomic IB_NOTIFY_TYPE seen;
static _Atomic EUI64 removed, renumbered;

static void note(IB_NOTIFY_RECORD record)
{
    if (record.EventType == IB_NOTIFY_CA_REMOVE)
        removed = record.Guid;
    if (record.EventType == IB_NOTIFY_LID_EVENT)
        renumbered = record.Guid;
    seen |= record.EventType;
}

TEST(faults_stand_for_a_subnet_manager_and_a_removal)
{
    IB_HANDLE handle;
    ok(iba_register_notify(note, NULL, IB_NOTIFY_ANY, IB_NOTIFY_SYNC, &handle));
    await(seen == (IB_NOTIFY_LID_EVENT | IB_NOTIFY_SM_EVENT | IB_NOTIFY_CA_REMOVE));
    same(removed, ca_guid(1));
    same(renumbered, port_guid(1, 1));
    ok(iba_deregister_notify(handle));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(faults_stand_for_a_subnet_manager_and_a_removal),
    };
    isolate();
    setenv("SOFTHCA_FAULT", "lid-change after=1ms; sm-change after=1ms; device-removal after=2ms",
           1);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
