/* Apart from error.h because Lua reads it through the FFI. */
#ifndef NEUTRINO_BASE_ERROR_TYPE_H
#define NEUTRINO_BASE_ERROR_TYPE_H

struct error {
    char message[1024];
};

#endif
