/* Alone in its file, so that a test can link a build with another. */
#include "os/layout.h"

/* Raise it with any change to what another process reads. tests/unit/layout.c notices most. */
const uint32_t fabric_layout = 9;
