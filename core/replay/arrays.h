/* Divides two captures' memory into arrays, and pairs them by the way that they are reached.
 *
 * An array runs from an address that the kernel is given up to the next such address, or the end of its
 * allocation. So the tensors of one pool are told apart, wherever each build has put them. */
#ifndef NEUTRINO_REPLAY_ARRAYS_H
#define NEUTRINO_REPLAY_ARRAYS_H

#include "capture/manifest.h"
#include "replay/trace.h"

struct array {
    char name[96];
    const struct capture_tensor *tensor; /* of the reference, that starts where it does; or NULL */
    const char *dtype;                   /* of a tensor that starts where it does; or NULL */
    struct array_side {
        uint32_t region;
        uint64_t offset;
        uint64_t size;
        struct origins origins;
    } sides[SIDES];
    uint64_t lead;             /* bytes before it that belong to no other array */
    uint32_t depth;            /* pointers followed */
    bool is_variable;          /* and nothing is known to point to it */
    uint32_t tensor_map_types; /* a set: the element types of the tensor maps that describe it */
};

struct pairing {
    struct capture *captures[SIDES];
    const struct trace *traces[SIDES];
    struct buffer arrays;
    struct buffer starts[SIDES]; /* struct extent, whose values are the arrays' numbers */
};

/* The caller has set `captures` and `traces`, and zeroed the rest. False when out of memory. */
bool pairing_make(struct pairing *pairing);
void pairing_free(struct pairing *pairing);

/* The array that holds an address of that side, or ends at it; or NULL. */
const struct array *pairing_find(const struct pairing *pairing, int side, uint64_t address);

/* Once the pairing is made: likewise, or else the array in whose lead the address is. */
const struct array *pairing_find_near(const struct pairing *pairing, int side, uint64_t address);

uint64_t array_address(const struct pairing *pairing, const struct array *array, int side);

/* Whether either kernel may use addresses that it loads from the array. */
bool array_may_hold_pointers(const struct pairing *pairing, const struct array *array);

#endif
