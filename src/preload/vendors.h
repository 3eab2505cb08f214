#pragma once

/* The program has called ibv_open_device, so it can do without a vendor's way of opening. */
void vendors_note_opening(void);
