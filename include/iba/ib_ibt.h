/* IbAccess: finding adapters and ports, and hearing of their changes, with no adapter open.
 *
 * Free what a call allocates with MemoryDeallocate. A GUID, GID or number that names nothing gives
 * FNOT_FOUND. An output may be NULL, unless it is a call's only result. */
#ifndef SOFTHCA_IBA_IB_IBT_H
#define SOFTHCA_IBA_IB_IBT_H

#include "public/imemory.h"
#include "vpi_export.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Notifications. */

typedef uintn IB_NOTIFY_TYPE;

/* The first two come with an adapter's GUID, and the rest with a port's. */
#define IB_NOTIFY_CA_ADD     0x01
#define IB_NOTIFY_CA_REMOVE  0x02
#define IB_NOTIFY_PORT_DOWN  0x04 /* It is no longer active. */
#define IB_NOTIFY_LID_EVENT  0x08 /* It has become active, or its LID has changed. */
#define IB_NOTIFY_SM_EVENT   0x10
#define IB_NOTIFY_PKEY_EVENT 0x20
#define IB_NOTIFY_PORT_UP    0x40 /* It has become active. A LID_EVENT follows. */
#define IB_NOTIFY_ANY        0x7fffffff

/* Before registering returns, report each adapter as CA_ADD, and each active port as LID_EVENT. */
#define IB_NOTIFY_ON_REGISTER 0x80000000

/* Whether iba_deregister_notify waits for a callback that is running (SYNC), or not. */
typedef enum {
    IB_NOTIFY_ASYNC,
    IB_NOTIFY_SYNC
} IB_NOTIFY_LOCKING;

typedef struct {
    IB_NOTIFY_TYPE EventType;
    EUI64 Guid;
    void *Context;
} IB_NOTIFY_RECORD;

/* One thread of the library's runs all of them, in order. They may call the library. */
typedef void (*IB_NOTIFY_CALLBACK)(IB_NOTIFY_RECORD NotifyRecord);

FSTATUS iba_register_notify(IB_NOTIFY_CALLBACK Callback, void *Context, IB_NOTIFY_TYPE EventMask,
                            IB_NOTIFY_LOCKING Locking, IB_HANDLE *NotifyHandle);

/* Only for the events that come with `Guid`, unless that is 0. */
FSTATUS iba_register_guid_notify(EUI64 Guid, IB_NOTIFY_CALLBACK Callback, void *Context,
                                 IB_NOTIFY_TYPE EventMask, IB_NOTIFY_LOCKING Locking,
                                 IB_HANDLE *NotifyHandle);

FSTATUS iba_deregister_notify(IB_HANDLE NotifyHandle);

/* By GUID. Each _alloc form allocates what the other takes from the caller. */

FSTATUS iba_get_caguids_alloc(uint32 *CaCount, EUI64 **CaGuidList);

/* As iba_query_ca. What is allocated is CaAttributes->PortAttributesList. */
FSTATUS iba_query_ca_by_guid(EUI64 CaGuid, IB_CA_ATTRIBUTES *CaAttributes);
FSTATUS iba_query_ca_by_guid_alloc(EUI64 CaGuid, IB_CA_ATTRIBUTES *CaAttributes);

/* *ByteCount gives the room for the port and its tables, and returns what they need.
 * FINSUFFICIENT_MEMORY if they do not fit. */
FSTATUS iba_query_port_by_guid(EUI64 PortGuid, IB_PORT_ATTRIBUTES *PortAttributes,
                               uint32 *ByteCount);
FSTATUS iba_query_port_by_guid_alloc(EUI64 PortGuid, IB_PORT_ATTRIBUTES **PortAttributes);

FSTATUS iba_get_ca_for_port(EUI64 PortGuid, EUI64 *CaGuid);

/* By number, from 1. Port 0 is the first that is active. With adapter 0, ports are numbered through
 * all the adapters. *PortAttributes and CaAttributes->PortAttributesList are allocated. The counts
 * are set even with FNOT_FOUND: *PortCount is how many ports there were to choose from. */

FSTATUS iba_get_ca_portguid(EUI64 CaGuid, uint32 Port, EUI64 *PortGuid,
                            IB_CA_ATTRIBUTES *CaAttributes, IB_PORT_ATTRIBUTES **PortAttributes,
                            uint32 *PortCount);
FSTATUS iba_get_portguid(uint32 Ca, uint32 Port, EUI64 *CaGuid, EUI64 *PortGuid,
                         IB_CA_ATTRIBUTES *CaAttributes, IB_PORT_ATTRIBUTES **PortAttributes,
                         uint32 *CaCount, uint32 *PortCount);

/* Why iba_get_portguid gave FNOT_FOUND. The text lasts until this thread's next call of it. */
const char *iba_format_get_portguid_error(uint32 Ca, uint32 Port, uint32 CaCount, uint32 PortCount);

/* By GID. *PortAttributes is allocated, and so is *CaAttributes, which has no list of ports. */

FSTATUS iba_find_ca_gid(const IB_GID *Gid, EUI64 CaGuid, EUI64 *PortGuid, uint8 *GidIndex,
                        IB_PORT_ATTRIBUTES **PortAttributes, uint8 *LocalCaAckDelay);
FSTATUS iba_find_ca_gid2(const IB_GID *Gid, EUI64 CaGuid, EUI64 *PortGuid, uint8 *GidIndex,
                         IB_PORT_ATTRIBUTES **PortAttributes, IB_CA_ATTRIBUTES **CaAttributes);
FSTATUS iba_find_gid(const IB_GID *Gid, EUI64 *CaGuid, EUI64 *PortGuid, uint8 *GidIndex,
                     IB_PORT_ATTRIBUTES **PortAttributes, IB_CA_ATTRIBUTES **CaAttributes);

/* Spreading this process's work over the adapters. */

/* Counts one more use of *CaGuid. If that is 0, it first becomes the least used adapter that has an
 * active port: FINSUFFICIENT_RESOURCES if none has. */
FSTATUS iba_select_ca(EUI64 *CaGuid);

/* Counts one less. FINVALID_OPERATION if there is none. */
FSTATUS iba_deselect_ca(EUI64 CaGuid);

/* The type of each call. */

typedef __typeof__(iba_register_notify) IBT_REGISTER_NOTIFY;
typedef __typeof__(iba_register_guid_notify) IBT_REGISTER_GUID_NOTIFY;
typedef __typeof__(iba_deregister_notify) IBT_DEREGISTER_NOTIFY;
typedef __typeof__(iba_get_caguids) IBT_GET_CA_GUIDS;
typedef __typeof__(iba_get_caguids_alloc) IBT_GET_CA_GUIDS_ALLOC;
typedef __typeof__(iba_query_ca_by_guid) IBT_QUERY_CA_BY_GUID;
typedef __typeof__(iba_query_ca_by_guid_alloc) IBT_QUERY_CA_BY_GUID_ALLOC;
typedef __typeof__(iba_query_port_by_guid) IBT_QUERY_PORT_BY_GUID;
typedef __typeof__(iba_query_port_by_guid_alloc) IBT_QUERY_PORT_BY_GUID_ALLOC;
typedef __typeof__(iba_get_ca_portguid) IBT_GET_CA_PORTGUID;
typedef __typeof__(iba_get_portguid) IBT_GET_PORTGUID;
typedef __typeof__(iba_format_get_portguid_error) IBT_FORMAT_GET_PORTGUID_ERROR;
typedef __typeof__(iba_find_ca_gid) IBT_FIND_CA_GID;
typedef __typeof__(iba_find_ca_gid2) IBT_FIND_CA_GID2;
typedef __typeof__(iba_find_gid) IBT_FIND_GID;
typedef __typeof__(iba_get_ca_for_port) IBT_GET_CA_FOR_PORT;
typedef __typeof__(iba_select_ca) IBT_SELECT_CA;
typedef __typeof__(iba_deselect_ca) IBT_DESELECT_CA;

#ifdef __cplusplus
}
#endif

#endif
