/* Times the way from an image's bytes to spliced text, as a first launch takes it.
 *
 *     time_splice SETUP each|first|all FILE...
 *
 * `each` takes every kernel from the bytes alone, `first` one kernel, and `all` every kernel with one parse.
 * Prints the milliseconds of each, and at the end "peak KIB". SETUP is a run's raw/setup.json. */
#include "base/file.h"
#include "script/script.h"
#include "splice/source.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <time.h>

static struct error err;
static struct script_settings settings;

static void check(bool ok)
{
    if (!ok) {
        fprintf(stderr, "time_splice: %s\n", err.message);
        exit(1);
    }
}

static double cpu_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

/* Splices kernels `first` to `last`, counted from 0. False if there are none. */
static bool time_kernels(const struct buffer *file, uint32_t first, uint32_t last)
{
    double started = cpu_ms();
    struct image *image = image_from_bytes(file->data, file->length, &err);
    const struct image_code *code = image ? image_code_for(image, 0, &err) : NULL;
    struct source *source = code && code->ptx ? source_open(code) : NULL;
    struct ptx_module *module = source ? source_module(source, 0, &err) : NULL;
    if (!module) {
        check(false);
        return false;
    }
    struct splice_options options = source_splice_options(source);
    uint32_t seen = 0;
    for (uint32_t i = 0; i < module->function_count && seen <= last; i++) {
        struct ptx_function *kernel = module->functions[i];
        if (!kernel->is_kernel || seen++ < first)
            continue;
        struct kernel_identity identity;
        struct spliced *spliced = NULL;
        check(splice_identify(module, kernel, &identity, &err));
        check(splice_kernel(module, kernel, settings.probes, &options, &spliced, &err) != SPLICE_FAILED);
        free(spliced);
    }
    if (seen > first)
        printf("%.4f\n", cpu_ms() - started);
    source_free(source);
    image_free(image);
    return seen > first;
}

int main(int argc, char **argv)
{
    struct buffer setup = {0};
    check(argc > 3 && file_read(argv[1], &setup, &err));
    settings.setup = setup.data;
    check(script_start(1, &settings, &err) != NULL);
    for (int i = 3; i < argc; i++) {
        struct buffer file = {0};
        check(file_read(argv[i], &file, &err));
        if (strcmp(argv[2], "each") != 0)
            time_kernels(&file, 0, strcmp(argv[2], "all") == 0 ? UINT32_MAX : 0);
        for (uint32_t kernel = 0; strcmp(argv[2], "each") == 0 && time_kernels(&file, kernel, kernel);
             kernel++)
            continue;
        buffer_free(&file);
    }
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    printf("peak %ld\n", usage.ru_maxrss);
    return 0;
}
