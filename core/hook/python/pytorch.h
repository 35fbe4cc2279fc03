/* What PyTorch's C++ side tells of its operators and its tensors. */
#ifndef NEUTRINO_HOOK_PYTHON_PYTORCH_H
#define NEUTRINO_HOOK_PYTHON_PYTORCH_H

#include <stdint.h>

/* The innermost operator that this thread is in, such as "aten::addmm", or NULL. It is valid until that ends.
 */
const char *pytorch_operator(void);

unsigned pytorch_operator_depth(void);

/* If the innermost operator is one of PyTorch's own: unwritten_next_birth as the outermost such one began.
 * Otherwise 0. */
uint64_t pytorch_operator_birth(void);

#endif
