/* IbAccess: between host and network byte order. */
#ifndef SOFTHCA_IBA_PUBLIC_IBYTESWAP_H
#define SOFTHCA_IBA_PUBLIC_IBYTESWAP_H

#include "datatypes.h"

#define CPU_LE (__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__)
#define CPU_BE (__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__)

#if CPU_LE
#define IBA_NETWORK_ORDER(bits, value) ((uint##bits)__builtin_bswap##bits(value))
#else
#define IBA_NETWORK_ORDER(bits, value) ((uint##bits)(value))
#endif

#define ntoh16(value) IBA_NETWORK_ORDER(16, value)
#define hton16(value) IBA_NETWORK_ORDER(16, value)
#define ntoh32(value) IBA_NETWORK_ORDER(32, value)
#define hton32(value) IBA_NETWORK_ORDER(32, value)
#define ntoh64(value) IBA_NETWORK_ORDER(64, value)
#define hton64(value) IBA_NETWORK_ORDER(64, value)

#endif
