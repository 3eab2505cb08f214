/* How the processes of a fabric come to share an XRC domain. */
#pragma once

#include "core/xrc_domain.h"

extern const struct xrc_sharing xrc_sharing;
