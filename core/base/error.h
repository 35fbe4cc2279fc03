/* Failures travel as values: this code runs inside other people's programs and may never exit. */
#ifndef NEUTRINO_BASE_ERROR_H
#define NEUTRINO_BASE_ERROR_H

#include "base/error_type.h"

#include <stdarg.h>
#include <stdbool.h>

/* Both return false, so that a caller can write `return error_set(...)`. `err` may be NULL. */
bool error_set(struct error *err, const char *format, ...) __attribute__((format(printf, 2, 3)));
bool error_vset(struct error *err, const char *format, va_list arguments);

/* Puts "CONTEXT: " before the message already in `err`, and returns false. */
bool error_prefix(struct error *err, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Writes "neutrino: MESSAGE\n" to stderr in one call, leaving the program's stdio and errno alone. */
void warn_user(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* The static analyser does not look inside variadic functions, and must know their result. */
#if defined(__clang_analyzer__) && !defined(NEUTRINO_BASE_ERROR_C)
#define error_set(...) (error_set(__VA_ARGS__) && false)
#define error_prefix(...) (error_prefix(__VA_ARGS__) && false)
#endif

#endif
