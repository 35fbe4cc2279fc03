#include "ptx/opcodes.h"

const struct ptx_op_info ptx_ops[PTX_OP_COUNT] = {
#define X(id, name, class, effects, flops) {name, PTX_CLASS_##class, effects, flops},
    PTX_OPCODES(X)
#undef X
};

enum ptx_op ptx_op_named(struct text name)
{
    for (int op = PTX_OP_UNKNOWN + 1; name.length && op < PTX_OP_COUNT; op++)
        if (ptx_ops[op].name[0] == name.at[0] && text_is(name, ptx_ops[op].name))
            return op;
    return PTX_OP_UNKNOWN;
}
