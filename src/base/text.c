#include "base/text.h"

#include <string.h>

struct character text_next(const char *text)
{
    static const uint32_t least[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
    static const struct character invalid = {TEXT_INVALID, 1};
    const uint8_t *bytes = (const uint8_t *)text;
    if (bytes[0] < 0x80)
        return (struct character){bytes[0], 1};
    if (bytes[0] < 0xc0 || bytes[0] >= 0xf8)
        return invalid;
    uint32_t length = bytes[0] < 0xe0 ? 2 : bytes[0] < 0xf0 ? 3 : 4;
    uint32_t code = bytes[0] & (0x7fU >> length);
    for (uint32_t i = 1; i < length; i++) {
        if ((bytes[i] & 0xc0) != 0x80)
            return invalid;
        code = code << 6 | (bytes[i] & 0x3f);
    }
    if (code < least[length] || code > 0x10ffff || (code >= 0xd800 && code <= 0xdfff))
        return invalid;
    return (struct character){code, length};
}

bool text_is_printable(struct character character)
{
    uint32_t code = character.code;
    bool controls = code < ' ' || (code >= 0x7f && code <= 0x9f);
    /* These break a line, or turn the direction of what follows. */
    bool rearranges = (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
    return !controls && !rearranges && code != TEXT_INVALID;
}

void text_append_escaped(char *out, size_t size, const char *text)
{
    static const char digits[] = "0123456789abcdef";
    size_t used = strlen(out);
    while (*text) {
        struct character character = text_next(text);
        bool printable = text_is_printable(character);
        const char escape[] = {'\\', 'x', digits[(uint8_t)*text >> 4], digits[*text & 0xf]};
        size_t length = printable ? character.length : sizeof(escape);
        if (used + length >= size)
            break;
        memcpy(out + used, printable ? text : escape, length);
        used += length;
        text += printable ? length : 1;
    }
    out[used] = '\0';
}

void text_make_printable(char *text, size_t size)
{
    text[size - 1] = '\0';
    while (*text) {
        struct character character = text_next(text);
        if (!text_is_printable(character))
            memset(text, '?', character.length);
        text += character.length;
    }
}
