/* The code that one device runs, compressed into a file, so that it outlives the program that held it. */
#ifndef NEUTRINO_IMAGE_PACKED_H
#define NEUTRINO_IMAGE_PACKED_H

#include "base/buffer.h"
#include "image/image.h"

/* Appends to `file`. False when out of memory. */
bool image_code_pack(const struct image_code *code, struct buffer *file);

bool image_code_is_packed(const void *data, size_t size);

/* For untrusted bytes. The caller frees the result with image_code_free. NULL sets `err`. */
struct image_code *image_code_unpack(const void *data, size_t size, struct error *err);
void image_code_free(struct image_code *code);

#endif
