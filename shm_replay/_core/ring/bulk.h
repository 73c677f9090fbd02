/* Copying frames into a batch or a ring that is far larger than the processor's own caches. Memory bandwidth is the
 * limit there, so the stores bypass the cache (and need not read what they replace), while the next frame is fetched.
 */
#pragma once

#include "ring/base.h"

enum { LEAST_BULK_VALUE = 2048, LEAST_BULK_BATCH = 8 << 20, LEAST_BULK_RING = 256 << 20 };

#if defined(__x86_64__)
#include <emmintrin.h>

static inline void stream_16_bytes(char *to, const char *from) {
    _mm_stream_si128((__m128i *)to, _mm_loadu_si128((const __m128i *)from));
}

static inline void bulk_copy(char *to, const char *from, size_t size, const char *upcoming) {
    size_t at = -(uintptr_t)to % 16;
    memcpy(to, from, at);
    for (; at + 64 <= size; at += 64) {
        prefetch(upcoming + at);
        for (size_t part = 0; part < 64; part += 16) stream_16_bytes(to + at + part, from + at + part);
    }
    for (; at + 16 <= size; at += 16) stream_16_bytes(to + at, from + at);
    memcpy(to + at, from + at, size - at);
}

/* Such stores are outside the usual ordering until this. */
static inline void bulk_finish(void) { _mm_sfence(); }
#else
static inline void bulk_copy(char *to, const char *from, size_t size, const char *upcoming) {
    prefetch(upcoming);
    memcpy(to, from, size);
}

static inline void bulk_finish(void) {}
#endif
