#include "ptx/types.h"

const struct ptx_type_info ptx_types[PTX_TYPE_COUNT] = {
#define X(id, name, kind, bits, packed) {name, PTX_KIND_##kind, bits, packed},
    PTX_TYPES(X)
#undef X
};

/* The first spelling of a space is its name. */
static const struct {
    const char *name;
    enum ptx_space space;
} spaces[] = {
    {"reg", PTX_SPACE_REG},
    {"param", PTX_SPACE_PARAM},
    {"global", PTX_SPACE_GLOBAL},
    {"shared", PTX_SPACE_SHARED},
    {"local", PTX_SPACE_LOCAL},
    {"const", PTX_SPACE_CONST},
    {"shared::cta", PTX_SPACE_SHARED},
    {"shared::cluster", PTX_SPACE_SHARED_CLUSTER},
    {"param::entry", PTX_SPACE_PARAM},
    {"param::func", PTX_SPACE_PARAM},
    {"tex", PTX_SPACE_TEX},
};

enum ptx_type ptx_type_named(struct text name)
{
    for (int type = PTX_NONE + 1; name.length && type < PTX_TYPE_COUNT; type++)
        if (ptx_types[type].name[0] == name.at[0] && text_is(name, ptx_types[type].name))
            return type;
    return PTX_NONE;
}

enum ptx_space ptx_space_named(struct text name)
{
    for (size_t i = 0; name.length && i < COUNT_OF(spaces); i++)
        if (spaces[i].name[0] == name.at[0] && text_is(name, spaces[i].name))
            return spaces[i].space;
    return PTX_SPACE_GENERIC;
}

const char *ptx_space_name(enum ptx_space space)
{
    for (size_t i = 0; i < COUNT_OF(spaces); i++)
        if (spaces[i].space == space)
            return spaces[i].name;
    return "generic";
}
