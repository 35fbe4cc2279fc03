/* Launches inside NVTX ranges of every kind. They add 1, 2, 3... */
#include "hook.h"

#include <nvtx3/nvToolsExt.h>

static void *add_5(void *unused)
{
    OK(cuCtxSetCurrent(context));
    add(5, NULL);
    return unused;
}

CASE(ranges)
{
    pthread_t thread;
    nvtxRangePushA("setup");
    start();
    nvtxRangePop();
    add(1, NULL);
    nvtxRangePushA("step");
    add(2, NULL);
    nvtxRangePushW(L"stage \u00e9\u20ac");
    add(3, NULL);
    nvtxRangePop();

    nvtxDomainHandle_t domain = nvtxDomainCreateA("library");
    nvtxEventAttributes_t event = {.version = NVTX_VERSION,
                                   .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE,
                                   .messageType = NVTX_MESSAGE_TYPE_REGISTERED,
                                   .message.registered = nvtxDomainRegisterStringA(domain, "solve")};
    nvtxDomainRangePushEx(domain, &event);
    nvtxRangePop();
    add(4, NULL);

    nvtxRangeId_t id = nvtxRangeStartA("step");
    OK(pthread_create(&thread, NULL, add_5, NULL));
    OK(pthread_join(thread, NULL));
    nvtxRangeEnd(id);
    nvtxDomainRangePop(domain);
    add(6, NULL);
    expect_all(21);
}
