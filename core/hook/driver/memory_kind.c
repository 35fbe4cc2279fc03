#include "hook/driver/memory_kind.h"

#include "hook/driver/driver.h"

/* Unlike its singular twin, this call succeeds for an address that the driver does not know, with zeros. */
struct memory_home memory_home_of(uint64_t address)
{
    unsigned type = 0, managed = 0;
    int device = -1;
    CUpointer_attribute wanted[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED,
                                    CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
    void *answers[] = {&type, &managed, &device};
    if (driver.cuPointerGetAttributes(3, wanted, answers, address) != CUDA_SUCCESS)
        return (struct memory_home){MEMORY_KIND_UNKNOWN, -1};
    if (managed || type == CU_MEMORYTYPE_DEVICE)
        return (struct memory_home){managed ? MEMORY_KIND_MANAGED : MEMORY_KIND_DEVICE, device};
    return (struct memory_home){type == CU_MEMORYTYPE_HOST ? MEMORY_KIND_PINNED : MEMORY_KIND_PAGEABLE, -1};
}
