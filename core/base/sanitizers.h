/* What a build with SANITIZE does differently. All of it is nothing in an ordinary build. */
#ifndef NEUTRINO_BASE_SANITIZERS_H
#define NEUTRINO_BASE_SANITIZERS_H

#if defined(__has_feature)
#define ADDRESS_SANITIZED __has_feature(address_sanitizer)
#elif defined(__SANITIZE_ADDRESS__)
#define ADDRESS_SANITIZED 1
#else
#define ADDRESS_SANITIZED 0
#endif

/* For a function that the loader may call before any constructor has run. */
#define UNSANITIZED __attribute__((no_sanitize("address", "thread")))

/* What such a function calls before anything that is checked. */
/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
#if defined(__SANITIZE_ADDRESS__)
void __asan_init(void);
#define START_SANITIZER() __asan_init()
#elif defined(__SANITIZE_THREAD__)
void __tsan_init(void);
#define START_SANITIZER() __tsan_init()
#else
#define START_SANITIZER() ((void)0)
#endif
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

/* What a thread allocates between these two is no leak, and neither is what it points to. */
#if defined(__SANITIZE_ADDRESS__)
#include <sanitizer/lsan_interface.h>
#define IGNORE_LEAKS() __lsan_disable()
#define HEED_LEAKS() __lsan_enable()
#else
#define IGNORE_LEAKS() ((void)0)
#define HEED_LEAKS() ((void)0)
#endif

#endif
