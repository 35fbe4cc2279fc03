/* The lane code for x86-64 processors of 2013 and later. */
#if defined(__x86_64__) && !defined(__clang__)
#pragma GCC target("avx2,fma,f16c,bmi,bmi2,lzcnt,popcnt")
#define LANES_USE_AVX2
#include "cpu/engine/lanes/execute.h"

const struct lane_code *const avx2_lane_code = &this_lane_code;
#else
#include "cpu/engine/state/lanes.h"

const struct lane_code *const avx2_lane_code = NULL;
#endif
