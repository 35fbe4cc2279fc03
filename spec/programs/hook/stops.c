/* Programs that go on until something ends them. */
#include "hook.h"

#include <signal.h>
#include <sys/wait.h>

static void add_for_ever(void)
{
    start();
    for (int amount = 1;; amount++)
        add(amount, NULL);
}

CASE(endless)
{
    add_for_ever();
}

CASE(deaf)
{
    signal(SIGTERM, SIG_IGN);
    add_for_ever();
}

CASE(two_processes)
{
    fork();
    add_for_ever();
}

CASE(twice)
{
    start();
    add(1, NULL);
    add(2, NULL);
    expect_all(3);
    exit(3);
}

/* Three launches have ended, and one never will. */
CASE(interrupted)
{
    start();
    CUdeviceptr flag = zeros(1);
    CUfunction spin = kernel("spin");
    for (int amount = 1; amount <= 3; amount++)
        add(amount, NULL);
    expect_all(6);
    OK(cuLaunchKernel(spin, 1, 1, 1, 1, 1, 1, 0, NULL, (void *[]){&flag}, NULL));
    OK(kill(getppid(), SIGINT));
    cuCtxSynchronize();
    puts("went on");
}

CASE(refused_in_no_stream)
{
    start();
    add(1, NULL);
    CUfunction function = kernel("add");
    OK(cuCtxSetCurrent(NULL));
    EXPECT(apply(function, data, COUNT, 2, NULL));
}

/* The second launch has more threads than a block may, and the program does not mind. */
CASE(refused)
{
    start();
    add(1, NULL);
    EXPECT(cuLaunchKernel(kernel("add"), 1, 1, 1, 2048, 1, 1, 0, NULL, ARGUMENTS(data, COUNT, 2), NULL));
    expect_all(1);
}

CASE(other_kernel_refused)
{
    start();
    add(1, NULL);
    EXPECT(cuLaunchKernel(kernel("scale"), 1, 1, 1, 2048, 1, 1, 0, NULL, ARGUMENTS(data, COUNT, 2), NULL));
}

/* It launches `scale` from the module OTHER, which has no PTX for the device, and then `add` if OWN is set.
 */
CASE(launches_machine_code)
{
    CUmodule other = NULL;
    start();
    OK(cuModuleLoad(&other, getenv("OTHER")));
    OK(apply(function_of(other, "scale"), data, COUNT, 2, NULL));
    if (getenv("OWN"))
        add(1, NULL);
    OK(cuCtxSynchronize());
}
