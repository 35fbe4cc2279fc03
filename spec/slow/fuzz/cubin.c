/* A cubin's tables: its symbols, parameters, resources, notes and line programs. */
#include "fuzz.h"
#include "splice/source.h"

enum { MOST_KERNELS = 8 };

static bool touch_symbol(void *context, const char *name, bool is_kernel, size_t size)
{
    (void)context, (void)is_kernel, (void)size;
    fuzz_touch_string(name);
    return true;
}

static void read_kernel(const struct image_code *code, const char *name)
{
    struct image_resources resources;
    fuzz_require(image_kernel_resources(code, name, &resources), "a listed kernel is found", NULL);
    const void *text = NULL;
    size_t size = 0;
    if (image_kernel_text(code, name, &text, &size))
        fuzz_touch(text, size);
    struct buffer params = {0};
    image_kernel_params(code, name, &params);
    buffer_free(&params);
}

static void read_lines(const struct image_code *code)
{
    struct error err = {0};
    struct image_lines *lines = image_lines_read(code, &err);
    if (!lines)
        fuzz_check_refusal(&err);
    for (uint32_t number = 0, line = 0; lines && number <= code->ptx_size / 16; number++) {
        const char *file = NULL;
        if (image_lines_find(lines, number, &file, &line))
            fuzz_touch_string(file);
    }
    image_lines_free(lines);
}

static void read_tables(const struct image_code *code)
{
    struct buffer kernels = {0};
    image_list_kernels(code, &kernels);
    for (size_t i = 0; i < BUFFER_COUNT(kernels, struct image_kernel) && i < MOST_KERNELS; i++)
        read_kernel(code, BUFFER_ITEMS(kernels, struct image_kernel)[i].name);
    buffer_free(&kernels);
    image_each_symbol(code, touch_symbol, NULL);
    read_lines(code);
    /* This reads the assembler's options. */
    source_free(source_open(code));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct error err = {0};
    struct image *image = image_borrowing(data, size, &err);
    const struct image_code *code = image ? image_code_for(image, 0, &err) : NULL;
    if (code)
        read_tables(code);
    else
        fuzz_check_refusal(&err);
    image_free(image);
    return 0;
}
