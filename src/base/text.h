/* Text from outside, such as a program's name or a path: any bytes, which must reach a terminal or
 * a JSON string as data. It is read as UTF-8, since the locale is the program's to set. */
#pragma once

#include "base/util.h"

#define TEXT_INVALID UINT32_MAX

struct character {
    uint32_t code; /* TEXT_INVALID for a byte that is not UTF-8. */
    uint32_t length;
};

/* The character that `text` begins with. */
struct character text_next(const char *text);

/* False for what is invalid, and for what a terminal would obey instead of showing. */
bool text_is_printable(struct character character);

/* Appends `text` to the string in `out`, with each unprintable byte as \xNN, as far as it fits. */
void text_append_escaped(char *out, size_t size, const char *text);

/* Ends the text within `size`, and turns each unprintable byte into a question mark. */
void text_make_printable(char *text, size_t size);
