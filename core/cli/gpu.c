/* Looks for a GPU in a child process, so that this one never holds the driver and a broken one cannot harm
 * it. */
#include "cli/cli.h"

#include "base/file.h"

#include <cuda.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#define DRIVER(library, name) ((__typeof__(name) *)dlsym(library, #name))

/* The device's name if there is one, else the reason. */
static bool ask_driver(struct error *answer)
{
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    if (!library || !DRIVER(library, cuInit) || !DRIVER(library, cuDeviceGet) ||
        !DRIVER(library, cuDeviceGetName))
        return error_set(answer, "NVIDIA's driver is not installed");
    CUdevice device = 0;
    CUresult result = DRIVER(library, cuInit)(0);
    if (result == CUDA_SUCCESS)
        result = DRIVER(library, cuDeviceGet)(&device, 0);
    if (result == CUDA_SUCCESS)
        result = DRIVER(library, cuDeviceGetName)(answer->message, sizeof answer->message, device);
    if (result == CUDA_SUCCESS)
        return true;
    const char *why = NULL;
    if (DRIVER(library, cuGetErrorString))
        DRIVER(library, cuGetErrorString)(result, &why);
    return error_set(answer, "NVIDIA's driver says: %s (error %d)", why ? why : "it cannot start",
                     (int)result);
}

bool gpu_find(char *name, size_t size, struct error *err)
{
    struct error answer = {"NVIDIA's driver crashed"};
    int channel[2], status = -1;
    pid_t child = pipe2(channel, O_CLOEXEC) == 0 ? fork() : -1;
    if (child < 0)
        return error_set(err, "cannot start a process to ask the driver");
    if (child == 0) {
        bool found = ask_driver(&answer);
        _exit(file_write_all(channel[1], &answer, sizeof answer) && found ? 0 : 1);
    }
    close(channel[1]);
    bool answered = read(channel[0], &answer, sizeof answer) == sizeof answer;
    close(channel[0]);
    waitpid(child, &status, 0);
    if (!answered || status != 0)
        return error_set(err, "%s", answer.message);
    snprintf(name, size, "%s", answer.message);
    return true;
}
