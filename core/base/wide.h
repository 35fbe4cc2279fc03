#ifndef NEUTRINO_BASE_WIDE_H
#define NEUTRINO_BASE_WIDE_H

#include "base/buffer.h"

#include <wchar.h>

/* Appends `wide`, which may be NULL. The C library's conversion would follow the program's locale. */
void wide_to_utf8(struct buffer *text, const wchar_t *wide);

#endif
