/* IbAccess: scalar types and statuses. */
#ifndef SOFTHCA_IBA_PUBLIC_DATATYPES_H
#define SOFTHCA_IBA_PUBLIC_DATATYPES_H

#include <stddef.h>
#include <stdint.h>

#ifndef TRUE
#define TRUE 1
#endif
#ifndef FALSE
#define FALSE 0
#endif
#ifndef PACK_SUFFIX
#define PACK_SUFFIX __attribute__((packed))
#endif

/* Annotations that programs put on their own parameters. */
#ifndef IN
#define IN
#endif
#ifndef OUT
#define OUT
#endif
#ifndef OPTIONAL
#define OPTIONAL
#endif
#ifndef IBA_API
#define IBA_API
#endif

/* The structure whose `member` is at `address`. */
#ifndef PARENT_STRUCT
#define PARENT_STRUCT(address, type, member) ((type *)((char *)(address)-offsetof(type, member)))
#endif

typedef int8_t int8;
typedef int16_t int16;
typedef int32_t int32;
typedef int64_t int64;
typedef long intn;
typedef uint8_t uint8;
typedef uint16_t uint16;
typedef uint32_t uint32;
typedef uint64_t uint64;
typedef unsigned long uintn;
typedef unsigned char uchar;
typedef unsigned char boolean;

#define IB_INT8_MIN   INT8_MIN
#define IB_INT8_MAX   INT8_MAX
#define IB_UINT8_MAX  UINT8_MAX
#define IB_INT16_MIN  INT16_MIN
#define IB_INT16_MAX  INT16_MAX
#define IB_UINT16_MAX UINT16_MAX
#define IB_INT32_MIN  INT32_MIN
#define IB_INT32_MAX  INT32_MAX
#define IB_UINT32_MAX UINT32_MAX
#define IB_INT64_MIN  INT64_MIN
#define IB_INT64_MAX  INT64_MAX
#define IB_UINT64_MAX UINT64_MAX

typedef uint32 FSTATUS;

#define FSUCCESS                0x00
#define FERROR                  0x01
#define FINVALID_STATE          0x02
#define FINVALID_OPERATION      0x03
#define FINVALID_SETTING        0x04
#define FINVALID_PARAMETER      0x05
#define FINSUFFICIENT_RESOURCES 0x06
#define FINSUFFICIENT_MEMORY    0x07
#define FCOMPLETED              0x08
#define FNOT_DONE               0x09
#define FPENDING                0x0a
#define FTIMEOUT                0x0b
#define FCANCELED               0x0c
#define FREJECT                 0x0d
#define FOVERRUN                0x0e
#define FPROTECTION             0x0f
#define FNOT_FOUND              0x10
#define FUNAVAILABLE            0x11
#define FBUSY                   0x12
#define FDISCONNECT             0x13
#define FDUPLICATE              0x14
#define FPOLL_NEEDED            0x15
#define FSTATUS_COUNT           0x16

#endif
