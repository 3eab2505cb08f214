/* Waiting, for the front ends that hold the whole adapter's lock through a call. */
#include "device/device.h"

void device_unlock_idle(struct hca *hca)
{
    engine_lock(hca_control(hca));
    hca_unlock(hca);
    engine_unlock_idle(hca_control(hca));
}

int device_take(struct hca *hca, struct mailbox *mailbox, struct letter *letter)
{
    int error = 0;
    while (!error && !mailbox_take(mailbox, letter)) {
        hca_unlock(hca);
        error = mailbox_wait(mailbox);
        hca_lock(hca);
    }
    return error;
}

int device_wait(struct hca *hca, struct mailbox *mailbox, struct letter *letter)
{
    /* It is started so that `softhca why` can ask, which is no reason for the wait to fail. */
    if (mailbox_would_wait(mailbox) && hca_start(hca) == 0)
        engine_prepare_to_sleep(hca_control(hca), &mailbox->count);
    return device_take(hca, mailbox, letter);
}
