/* Prints what core/image makes of a file, one "key=value" to a line, for the specs.
 *   describe FILE SM [code|driver|runnable|ptx|lines|damage|embedded] [KERNEL] */
#include "base/file.h"
#include "image/image.h"

#include <stdio.h>
#include <stdlib.h>

static void print_code(const struct image_code *code, const char *kernel)
{
    printf("target=%u%.1s\ncubin=%zu\nunits=%zu\noptions=%s\n", code->target.sm, &code->target.suffix,
           code->cubin_size, code->unit_count, code->ptxas_options);
    const char *target = code->ptx ? strstr(code->ptx, ".target ") : NULL;
    if (target)
        printf("ptx=%.*s\n", (int)strcspn(target + 8, ",\n"), target + 8);
    else
        printf("why=%s\n", code->why_no_ptx);
    struct image_resources used;
    const void *text = NULL;
    size_t size = 0;
    if (kernel && image_kernel_resources(code, kernel, &used) &&
        image_kernel_text(code, kernel, &text, &size))
        printf("registers=%u\nstack=%u\nshared=%u\ncode=%u\ntext=%zu\n", used.registers, used.stack_bytes,
               used.shared_bytes, used.code_bytes, size);
}

static bool print_lines(const struct image_code *code, bool quiet, struct error *err)
{
    struct image_lines *lines = image_lines_read(code, err);
    for (uint32_t number = 1, line = 0; lines && !quiet && number <= code->ptx_size; number++) {
        const char *file = NULL;
        if (image_lines_find(lines, number, &file, &line))
            printf("%u=%s:%u\n", number, file, line);
    }
    bool ok = lines != NULL;
    image_lines_free(lines);
    return ok;
}

static bool ignore_symbol(void *context, const char *name, bool is_kernel, size_t size)
{
    (void)context, (void)is_kernel, (void)size;
    return strlen(name) < SIZE_MAX;
}

static bool read_everything(const char *data, size_t size, uint32_t sm, const char *kernel, struct error *err)
{
    struct image *image = image_from_bytes(data, size, err);
    const struct image_code *code = image ? image_runnable_for(image, sm, err) : NULL;
    struct image_resources used;
    if (code) {
        image_kernel_resources(code, kernel, &used);
        image_each_symbol(code, ignore_symbol, NULL);
    }
    bool ok = code && print_lines(code, true, err);
    image_free(image);
    return ok;
}

/* Cuts the file at every length, and overwrites every byte in turn. */
static void damage(struct buffer *file, uint32_t sm, const char *kernel)
{
    size_t cuts_refused = 0, changes_refused = 0, unplaced = 0;
    for (size_t i = 0; i < file->length; i++) {
        struct error err;
        if (!read_everything(file->data, i, sm, kernel, &err)) {
            cuts_refused++;
            unplaced += !strstr(err.message, "byte");
        }
        file->data[i] = (char)~file->data[i];
        if (!read_everything(file->data, file->length, sm, kernel, &err)) {
            changes_refused++;
            unplaced += !strstr(err.message, "byte") && !strstr(err.message, "the image has");
        }
        file->data[i] = (char)~file->data[i];
    }
    printf("size=%zu\ncuts_refused=%zu\nchanges_refused=%zu\nunplaced=%zu\n", file->length, cuts_refused,
           changes_refused, unplaced);
}

static bool print_embedded(void *kernel, const void *fatbin, size_t size)
{
    struct image *image = image_from_bytes(fatbin, size, NULL);
    const struct image_code *code = image ? image_code_for(image, 0, NULL) : NULL;
    if (code && code->ptx && strstr(code->ptx, kernel))
        print_code(code, kernel);
    image_free(image);
    return true;
}

static bool describe(struct buffer *file, uint32_t sm, struct text mode, const char *kernel,
                     struct error *err)
{
    struct image *image = text_is(mode, "driver") ? image_from_driver(file->data, false, err)
                                                  : image_from_bytes(file->data, file->length, err);
    if (!image)
        return false;
    memset(file->data, 0, file->length); /* the image must have its own copy */
    const struct image_code *code =
        text_is(mode, "runnable") ? image_runnable_for(image, sm, err) : image_code_for(image, sm, err);
    bool ok = code != NULL;
    if (ok && text_is(mode, "ptx"))
        fwrite(code->ptx, 1, code->ptx_size, stdout);
    else if (ok && text_is(mode, "lines"))
        ok = print_lines(code, false, err);
    else if (ok)
        print_code(code, kernel);
    image_free(image);
    return ok;
}

int main(int argc, char **argv)
{
    if (argc < 3)
        return 2;
    uint32_t sm = (uint32_t)strtoul(argv[2], NULL, 10);
    struct text mode = text_of(argc > 3 ? argv[3] : "code");
    char *kernel = argc > 4 ? argv[4] : "";
    struct buffer file = {0};
    struct error err;
    bool ok = file_read(argv[1], &file, &err);
    if (ok && text_is(mode, "embedded"))
        ok = image_each_embedded(argv[1], print_embedded, kernel, &err);
    else if (ok && text_is(mode, "damage"))
        damage(&file, sm, kernel);
    else if (ok)
        ok = describe(&file, sm, mode, kernel, &err);
    if (!ok)
        printf("error=%s\n", err.message);
    buffer_free(&file);
    return !ok;
}
