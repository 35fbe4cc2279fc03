/* An image as a file holds it: a fatbin, saved code, or a host object with fatbins inside. */
#include "base/file.h"
#include "fuzz.h"
#include "image/packed.h"

static void touch_code(const struct image_code *code)
{
    fuzz_touch(code->cubin, code->cubin_size);
    fuzz_touch_string(code->ptxas_options);
    fuzz_touch_string(code->ptx ? code->ptx : code->why_no_ptx);
    for (size_t i = 0; i < code->unit_count; i++)
        fuzz_require(strlen(code->units[i].ptx) == code->units[i].size, "a unit has its size", NULL);
}

static void check_round_trip(const struct image_code *code)
{
    struct error err = {0};
    struct buffer file = {0};
    image_code_pack(code, &file);
    struct image_code *back = image_code_unpack(file.data, file.length, &err);
    fuzz_require(back && back->unit_count == code->unit_count && back->cubin_size == code->cubin_size &&
                     back->ptx_size == code->ptx_size,
                 "saved code comes back", &err);
    image_code_free(back);
    buffer_free(&file);
}

static bool read_image(void *context, const void *data, size_t size)
{
    (void)context;
    static const uint32_t devices[] = {0, 75, 86, 90, 103};
    struct error err = {0};
    struct image *image = image_borrowing(data, size, &err);
    if (!image)
        fuzz_check_refusal(&err);
    for (size_t i = 0; image && i < COUNT_OF(devices); i++) {
        const struct image_code *code =
            (i % 2 ? image_code_for : image_runnable_for)(image, devices[i], &err);
        if (code)
            touch_code(code);
        else
            fuzz_check_refusal(&err);
        if (code && i == 0)
            check_round_trip(code);
    }
    image_free(image);
    return true;
}

static void read_host_file(const uint8_t *data, size_t size)
{
    struct error err = {0};
    fuzz_require(file_replace("host", data, size, &err), "the input is written", &err);
    if (image_is_host_file("host") && !image_each_embedded("host", read_image, NULL, &err))
        fuzz_check_refusal(&err);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    read_image(NULL, data, size);
    if (size > 0 && (data[0] == '!' || data[0] == 0x7f))
        read_host_file(data, size);
    struct image_code *code = image_code_unpack(data, size, NULL);
    if (code)
        touch_code(code);
    image_code_free(code);
    return 0;
}
