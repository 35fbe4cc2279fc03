/* What PyTorch's C++ side tells of its operators and its tensors. */
#ifndef NEUTRINO_HOOK_PYTHON_PYTORCH_H
#define NEUTRINO_HOOK_PYTHON_PYTORCH_H

/* The innermost operator that this thread is in, such as "aten::addmm", or NULL. It is valid until that ends.
 */
const char *pytorch_operator(void);

unsigned pytorch_operator_depth(void);

#endif
