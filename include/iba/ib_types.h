/* IbAccess: handles, keys and addresses.
 * Programs include <iba/ibt.h>. Every field is in host byte order, GIDs too. */
#ifndef SOFTHCA_IBA_IB_TYPES_H
#define SOFTHCA_IBA_IB_TYPES_H

#include "ib_status.h"

/* A set of page sizes: bit N stands for 2048 << N bytes. */
typedef uint32 IB_MR_PAGESIZES;

#define IB_MR_PAGESIZE_MIN_LOG2 11
#define IB_MR_PAGESIZE_MIN      2048
#define IB_MR_PAGESIZE_2K       0x00000001U
#define IB_MR_PAGESIZE_4K       0x00000002U
#define IB_MR_PAGESIZE_8K       0x00000004U
#define IB_MR_PAGESIZE_16K      0x00000008U
#define IB_MR_PAGESIZE_32K      0x00000010U
#define IB_MR_PAGESIZE_64K      0x00000020U
#define IB_MR_PAGESIZE_128K     0x00000040U
#define IB_MR_PAGESIZE_256K     0x00000080U
#define IB_MR_PAGESIZE_512K     0x00000100U
#define IB_MR_PAGESIZE_1M       0x00000200U
#define IB_MR_PAGESIZE_2M       0x00000400U
#define IB_MR_PAGESIZE_4M       0x00000800U
#define IB_MR_PAGESIZE_8M       0x00001000U
#define IB_MR_PAGESIZE_16M      0x00002000U
#define IB_MR_PAGESIZE_32M      0x00004000U
#define IB_MR_PAGESIZE_64M      0x00008000U
#define IB_MR_PAGESIZE_128M     0x00010000U
#define IB_MR_PAGESIZE_256M     0x00020000U
#define IB_MR_PAGESIZE_512M     0x00040000U
#define IB_MR_PAGESIZE_1G       0x00080000U
#define IB_MR_PAGESIZE_2G       0x00100000U
#define IB_MR_PAGESIZE_4G       0x00200000U
#define IB_MR_PAGESIZE_8G       0x00400000U
#define IB_MR_PAGESIZE_16G      0x00800000U
#define IB_MR_PAGESIZE_32G      0x01000000U
#define IB_MR_PAGESIZE_64G      0x02000000U
#define IB_MR_PAGESIZE_128G     0x04000000U
#define IB_MR_PAGESIZE_256G     0x08000000U
#define IB_MR_PAGESIZE_512G     0x10000000U
#define IB_MR_PAGESIZE_1T       0x20000000U
#define IB_MR_PAGESIZE_2T       0x40000000U
#define IB_MR_PAGESIZE_4T       0x80000000U

typedef void *IB_HANDLE;
typedef uint64 EUI64;
typedef uint64 IB_VIRT_ADDR;
typedef uint32 IB_L_KEY;
typedef uint32 IB_R_KEY;
typedef uint32 IB_Q_KEY;
typedef uint16 IB_P_KEY;
typedef uint16 IB_LID;
typedef uint32 STL_LID;
typedef uint8 IB_LMC;
typedef uint8 IB_PATHBITS;
typedef uint8 IB_SL;

#define DEFAULT_P_KEY         0xffffU
#define DEFAULT_SUBNET_PREFIX 0xfe80000000000000ULL
#define IB_PATHBITS_MASK      0x7f
#define IB_QP_MCAST           0xffffffU
#define QP1_WELL_KNOWN_Q_KEY  0x80010000U

#define LID_RESERVED    0U
#define LID_UCAST_START 0x0001U
#define LID_UCAST_END   0xbfffU
#define LID_MCAST_START 0xc000U
#define LID_MCAST_END   0xfffeU
#define LID_PERMISSIVE  0xffffU

/* The leading bits, flags and scopes of GIDs, under their IPv6 and their InfiniBand names. */
#define IPV6_LINK_LOCAL_PREFIX    0x3faU
#define IPV6_SITE_LOCAL_PREFIX    0x3fbU
#define IPV6_MULTICAST_PREFIX     0xffU
#define IPV6_MCAST_FLAG_PERMANENT 0U
#define IPV6_MCAST_FLAG_TRANSIENT 1U

typedef enum {
    IPV6_RESERVED_0,
    IPV6_NODE_LOCAL,
    IPV6_LINK_LOCAL,
    IPV6_RESERVED_3,
    IPV6_RESERVED_4,
    IPV6_SITE_LOCAL,
    IPV6_RESERVED_6,
    IPV6_RESERVED_7,
    IPV6_ORG_LOCAL,
    IPV6_RESERVED_9,
    IPV6_RESERVED_10,
    IPV6_RESERVED_11,
    IPV6_RESERVED_12,
    IPV6_RESERVED_13,
    IPV6_GLOBAL,
    IPV6_RESERVED_15
} IPV6_MCAST_SCOPE;

#define IB_GID_FORMAT_LINK_LOCAL      IPV6_LINK_LOCAL_PREFIX
#define IB_GID_FORMAT_SITE_LOCAL      IPV6_SITE_LOCAL_PREFIX
#define IB_GID_FORMAT_MCAST           IPV6_MULTICAST_PREFIX
#define IB_GID_MCAST_FLAG_T           IPV6_MCAST_FLAG_TRANSIENT
#define IB_GID_MCAST_SCOPE_LINK_LOCAL 2U
#define IB_GID_MCAST_SCOPE_SITE_LOCAL 5U
#define IB_GID_MCAST_SCOPE_ORG_LOCAL  8U
#define IB_GID_MCAST_SCOPE_GLOBAL     14U
#define IB_GID_MCAST_FORMAT_MASK_H    (0xffULL << 56)
#define IB_GID_ALL_CA_MCAST_H         (0xff02ULL << 48)
#define IB_GID_ALL_CA_MCAST_L         1ULL

typedef enum {
    IBT_VERSION_NONE,
    IBT_VERSION_LATEST = 5
} IBT_VERSION;

/* Declares two members of a host-order integer, given the more significant one first. */
#if __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__
#define IBA_ORDERED(high, low)                                                                     \
    high;                                                                                          \
    low
#else
#define IBA_ORDERED(high, low)                                                                     \
    low;                                                                                           \
    high
#endif

/* A 128-bit number: on a little-endian host, Raw is the reverse of what travels. */
/* clang-format off */
typedef union _IB_GID {
    uchar Raw[16];
    struct { IBA_ORDERED(IBA_ORDERED(uint32 HH, uint32 HL),
                         IBA_ORDERED(uint32 LH, uint32 LL)); } AsReg32s;
    struct { IBA_ORDERED(uint64 H, uint64 L); } AsReg64s;
    union _IB_GID_TYPE {
        struct {
            IBA_ORDERED(struct { IBA_ORDERED(uint64 FormatPrefix : 10, uint64 Reserved : 54); } s,
                        EUI64 InterfaceID);
        } LinkLocal;
        struct {
            IBA_ORDERED(struct { IBA_ORDERED(IBA_ORDERED(uint64 FormatPrefix : 10,
                                                         uint64 Reserved : 38),
                                             uint64 SubnetPrefix : 16); } s,
                        EUI64 InterfaceID);
        } SiteLocal;
        struct { IBA_ORDERED(uint64 SubnetPrefix, EUI64 InterfaceID); } Global;
        struct {
            IBA_ORDERED(struct { IBA_ORDERED(IBA_ORDERED(uint16 FormatPrefix : 8, uint16 Flags : 4),
                                             uint16 Scope : 4); } s,
                        uchar GroupId[14]);
        } Multicast;
    } Type;
} PACK_SUFFIX IB_GID;

/* The 40 bytes before a datagram. They arrive in network order: see BSWAP_IB_GRH. */
typedef struct _IB_GRH {
    union {
        uint32 AsReg32;
        struct _S_GRH {
            IBA_ORDERED(IBA_ORDERED(uint32 IPVer : 4, uint32 TClass : 8), uint32 FlowLabel : 20);
        } s;
    } u1;
    uint16 PayLen;
    uint8 NxtHdr;
    uint8 HopLimit;
    IB_GID SGID;
    IB_GID DGID;
} PACK_SUFFIX IB_GRH;
/* clang-format on */

/* These two convert between host and network order, in either direction. */
static inline void BSWAP_IB_GID(IB_GID *Gid)
{
    if (__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__) {
        uint64 high = Gid->AsReg64s.H;
        Gid->AsReg64s.H = __builtin_bswap64(Gid->AsReg64s.L);
        Gid->AsReg64s.L = __builtin_bswap64(high);
    }
}

static inline void BSWAP_IB_GRH(IB_GRH *Grh)
{
    if (__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__) {
        Grh->u1.AsReg32 = __builtin_bswap32(Grh->u1.AsReg32);
        Grh->PayLen = __builtin_bswap16(Grh->PayLen);
    }
    BSWAP_IB_GID(&Grh->SGID);
    BSWAP_IB_GID(&Grh->DGID);
}

typedef enum _IB_MTU {
    IB_MTU_256 = 1,
    IB_MTU_512,
    IB_MTU_1024,
    IB_MTU_2048,
    IB_MTU_4096,
    IB_MTU_MAX = IB_MTU_4096
} IB_MTU;

typedef enum _IB_STATIC_RATE {
    IB_STATIC_RATE_DONTCARE,
    IB_STATIC_RATE_1GB,
    IB_STATIC_RATE_2_5G,
    IB_STATIC_RATE_10G,
    IB_STATIC_RATE_30G,
    IB_STATIC_RATE_5G,
    IB_STATIC_RATE_20G,
    IB_STATIC_RATE_40G,
    IB_STATIC_RATE_60G,
    IB_STATIC_RATE_80G,
    IB_STATIC_RATE_120G,
    IB_STATIC_RATE_14G,
    IB_STATIC_RATE_56G,
    IB_STATIC_RATE_112G,
    IB_STATIC_RATE_168G,
    IB_STATIC_RATE_25G,
    IB_STATIC_RATE_100G,
    IB_STATIC_RATE_200G,
    IB_STATIC_RATE_300G,
    IB_STATIC_RATE_1X = IB_STATIC_RATE_2_5G,
    IB_STATIC_RATE_4X = IB_STATIC_RATE_10G,
    IB_STATIC_RATE_12X = IB_STATIC_RATE_30G,
    IB_STATIC_RATE_MIN = IB_STATIC_RATE_2_5G,
    IB_STATIC_RATE_LAST_QDR = IB_STATIC_RATE_120G,
    IB_STATIC_RATE_MAX = IB_STATIC_RATE_300G,
    IB_STATIC_RATE_LAST = IB_STATIC_RATE_300G
} IB_STATIC_RATE;

#define IB_STATIC_RATE_GSI IB_STATIC_RATE_DONTCARE
#define IB_STATIC_RATE_SMI IB_STATIC_RATE_DONTCARE

#endif
