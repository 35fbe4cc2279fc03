/* Prints "ROUTE NAME LIBRARY SYMBOL" for each way to find each function that stdin names. A line is a symbol
 * and 0, or a name and a version for cuGetProcAddress. The arguments are the driver's path and, perhaps, a
 * runtime's. */
#include <cuda.h>
#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <string.h>

static void show(const char *route, const char *name, void *address)
{
    Dl_info info;
    if (address && dladdr(address, &info))
        printf("%s %s %s %s\n", route, name, strrchr(info.dli_fname, '/') + 1, info.dli_sname);
}

/* With no GPU a runtime gets no further than its look-ups, so the spec sees what it has kept of them. */
static int show_kept(struct dl_phdr_info *object, size_t size, void *path)
{
    (void)size;
    for (int i = 0; strcmp(object->dlpi_name, path) == 0 && i < object->dlpi_phnum; i++) {
        const Elf64_Phdr *segment = &object->dlpi_phdr[i];
        void **words = (void **)((object->dlpi_addr + segment->p_vaddr) & ~7UL); /* NOLINT(performance-*) */
        Dl_info info;
        for (size_t j = 0; segment->p_type == PT_LOAD && segment->p_flags & PF_W && j < segment->p_memsz / 8;
             j++)
            if (words[j] && dladdr(words[j], &info) && info.dli_saddr == words[j] &&
                strncmp(info.dli_sname, "cu", 2) == 0)
                show("runtime", info.dli_sname, words[j]);
    }
    return 0;
}

int main(int argc, char **argv)
{
    /* A sanitizer ends a process that deep-binds anything. */
    int binding = dlsym(RTLD_DEFAULT, "__sanitizer_print_stack_trace") ? 0 : RTLD_DEEPBIND;
    void *by_name = dlopen("libcuda.so.1", RTLD_NOW), *by_path = dlopen(argv[1], RTLD_NOW | binding);
    CUresult (*first)(const char *, void **, int, cuuint64_t) = dlsym(by_name, "cuGetProcAddress");
    __typeof__(cuGetProcAddress) *second = NULL;
    if (!by_path || cuGetProcAddress("cuGetProcAddress", (void **)&second, 12000, 0, NULL) != CUDA_SUCCESS)
        return 1;
    show("linked", "cuLaunchKernel", (void *)cuLaunchKernel);
    show("linked", "cuDeviceGet", (void *)cuDeviceGet);
    char name[128];
    for (int version; scanf("%127s %d", name, &version) == 2;) { /* NOLINT(cert-err34-c) */
        if (version == 0) {
            show("default", name, dlsym(RTLD_DEFAULT, name));
            show("soname", name, dlsym(by_name, name));
            show("path", name, dlsym(by_path, name));
        }
        for (int flags = 0; version && flags <= CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM; flags++) {
            void *found[2] = {0};
            first(name, &found[0], version, flags);
            second(name, &found[1], version, flags, NULL);
            show("first", name, found[0]);
            show("second", name, found[1]);
        }
    }
    if (argc > 2) {
        int (*count_devices)(int *) = dlsym(dlopen(argv[2], RTLD_NOW), "cudaGetDeviceCount");
        count_devices(&(int){0});
        dl_iterate_phdr(show_kept, argv[2]);
    }
    return 0;
}
