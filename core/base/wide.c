#include "base/wide.h"

#include <stdint.h>

enum { LONGEST_SEQUENCE = 4 };

void wide_to_utf8(struct buffer *text, const wchar_t *wide)
{
    static const unsigned char leads[] = {0, 0xC0, 0xE0, 0xF0};
    unsigned char *at = wide ? buffer_extend(text, LONGEST_SEQUENCE * wcslen(wide)) : NULL;
    if (!at)
        return;
    for (; *wide; wide++) {
        uint32_t point = (uint32_t)*wide & 0x1FFFFF;
        int rest = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);
        *at++ = (unsigned char)(leads[rest] | point >> 6 * rest);
        while (rest-- > 0)
            *at++ = (unsigned char)(0x80 | (point >> 6 * rest & 0x3F));
    }
    buffer_truncate(text, (size_t)((char *)at - text->data));
}
