/* The way in and out of every IbAccess call: the adapter's lock, and FSTATUS. */
#pragma once

#include <errno.h>
#include <iba/ib_ibt.h>

#include "device/device.h"

/* Runs `work` under the lock. It gives an FSTATUS, or a negative errno with a cause. */
#define CALL(work) (call_begin() ? call_end(__func__, (work)) : call_refuse(__func__))

/* Whether an argument is NULL, with a cause if so. */
#define MISSING(argument) (unlikely(!(argument)) && (cause_set("%s is NULL", #argument), true))

/* Sets an output, if the program wants it. */
#define OUTPUT(pointer, value) ((pointer) ? (void)(*(pointer) = (value)) : (void)0)

/* The errnos that stand for statuses with no natural one. */
#define ERROR_STATE   EBADFD
#define ERROR_SETTING EMEDIUMTYPE

/* Fails, with a cause, if the settings give no adapter that IbAccess can use. */
bool call_begin(void);
FSTATUS call_end(const char *function, int result);
COLD FSTATUS call_refuse(const char *function);

/* For use within a call. */
struct hca *call_hca(void);
