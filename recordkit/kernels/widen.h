/* The inner loop of a gather: copy each record's values, and widen integers that are stored narrow. */
#ifndef RK_WIDEN_H
#define RK_WIDEN_H

#include <stdint.h>
#include <string.h>

enum { RK_SAME, RK_U8, RK_I8, RK_U16, RK_I16, RK_U32, RK_I32, RK_ZEROS };

/* One buffer of one chunk. `entries` counts sequences, null codes or rows. */
typedef struct {
    const char *data, *end;
    int64_t entries, row_bytes;
    int stored_as;
} rk_buffer;

/* The entries that one record has on one level. */
typedef struct {
    int64_t start, stop;
} rk_span;

typedef struct {
    const rk_buffer *buffers; /* by chunk */
    const int32_t *chunks;    /* by record, like `spans` */
    const rk_span *spans;
    int64_t records, known; /* how many to copy, and how many may be looked ahead to */
    int64_t row_items, item_bytes;
    char *out, *out_end;
} rk_copy;

#define RK_INLINE static inline __attribute__((always_inline))
#define RK_LINE 64
#define RK_LOOK_AHEAD 16

/* Copies from the start of `in` to that of `out`, and may overrun both by up to RK_SLACK bytes if `has_slack`. */
typedef void rk_copier(const char *in, char *out, int64_t items, int64_t bytes, int has_slack);
#define RK_SLACK RK_LINE

/* Copies records for as long as they are stored as the first is. Being inlined, it costs no call to `copy`. */
RK_INLINE void rk_copy_run(rk_copy *job, int64_t ahead_bytes, rk_copier copy) {
    const rk_copy run = *job;
    const int stored_as = run.buffers[run.chunks[0]].stored_as;
    char *out = run.out;
    int64_t record = 0;
    for (; record < run.records && run.buffers[run.chunks[record]].stored_as == stored_as; record++) {
        if (record + RK_LOOK_AHEAD < run.known) {
            const rk_buffer *later = &run.buffers[run.chunks[record + RK_LOOK_AHEAD]];
            const char *first = later->data + run.spans[record + RK_LOOK_AHEAD].start * later->row_bytes;
            for (int64_t at = 0; at < ahead_bytes; at += RK_LINE) __builtin_prefetch(first + at);
            __builtin_prefetch(first + ahead_bytes);
        }
        const rk_buffer *buffer = &run.buffers[run.chunks[record]];
        const rk_span span = run.spans[record];
        const int64_t items = (span.stop - span.start) * run.row_items, bytes = items * run.item_bytes;
        const int has_slack = buffer->end - buffer->data - span.stop * buffer->row_bytes >= RK_SLACK &&
                              run.out_end - out - bytes >= RK_SLACK;
        copy(buffer->data + span.start * buffer->row_bytes, out, items, bytes, has_slack);
        out += bytes;
    }
    job->chunks += record, job->spans += record, job->records -= record, job->known -= record, job->out = out;
}

/* With slack, whole lines are written and the next record overwrites the excess. Short records then cost no branch
 * that depends on their length. */
RK_INLINE void rk_copy_same(const char *in, char *out, int64_t items, int64_t bytes, int has_slack) {
    if (has_slack && bytes <= RK_LINE)
        memcpy(out, in, RK_LINE);
    else
        memcpy(out, in, bytes);
}

RK_INLINE void rk_copy_zeros(const char *in, char *out, int64_t items, int64_t bytes, int has_slack) {
    memset(out, 0, bytes);
}

#define RK_WIDENINGS(EACH)                                                                                     \
    EACH(RK_U8, uint8_t, int16_t, epu8_epi16) EACH(RK_I8, int8_t, int16_t, epi8_epi16)                         \
    EACH(RK_U8, uint8_t, int32_t, epu8_epi32) EACH(RK_I8, int8_t, int32_t, epi8_epi32)                         \
    EACH(RK_U16, uint16_t, int32_t, epu16_epi32) EACH(RK_I16, int16_t, int32_t, epi16_epi32)                   \
    EACH(RK_U8, uint8_t, int64_t, epu8_epi64) EACH(RK_I8, int8_t, int64_t, epi8_epi64)                         \
    EACH(RK_U16, uint16_t, int64_t, epu16_epi64) EACH(RK_I16, int16_t, int64_t, epi16_epi64)                   \
    EACH(RK_U32, uint32_t, int64_t, epu32_epi64) EACH(RK_I32, int32_t, int64_t, epi32_epi64)

#define RK_DEFINE_PORTABLE(CODE, FROM, TO, NAME)                                                               \
    RK_INLINE void rk_##NAME(const char *in, char *out, int64_t items, int64_t bytes, int has_slack) {         \
        typedef FROM __attribute__((aligned(1), may_alias)) unaligned;                                         \
        for (int64_t i = 0; i < items; i++) ((TO *)out)[i] = (TO)((const unaligned *)in)[i];                   \
    }
RK_WIDENINGS(RK_DEFINE_PORTABLE)

/* Copies or widens one run of items, and touches nothing beyond it. */
static inline void rk_widen(const char *in, int stored_as, char *out, int64_t items, int64_t item_bytes) {
#define RK_RUN_CASE(CODE, FROM, TO, NAME) case CODE * 32 + sizeof(TO): rk_##NAME(in, out, items, 0, 0); break;
    switch (stored_as * 32 + item_bytes) {
        RK_WIDENINGS(RK_RUN_CASE)
        default: memcpy(out, in, items * item_bytes);
    }
}

#define RK_CASE(CODE, TO, COPY) case CODE * 16 + sizeof(TO): rk_copy_run(&job, ahead_bytes, COPY); break;
#define RK_COPY_RUNS(CASE)                                                                                     \
    while (job.records) switch (job.buffers[job.chunks[0]].stored_as * 16 + job.item_bytes) {                  \
        RK_WIDENINGS(CASE)                                                                                     \
        default:                                                                                               \
            if (job.buffers[job.chunks[0]].stored_as == RK_ZEROS) rk_copy_run(&job, 0, rk_copy_zeros);         \
            else rk_copy_run(&job, ahead_bytes, rk_copy_same);                                                 \
    }

#define RK_PORTABLE_CASE(CODE, FROM, TO, NAME) RK_CASE(CODE, TO, rk_##NAME)
static void rk_copy_portably(rk_copy job, int64_t ahead_bytes) { RK_COPY_RUNS(RK_PORTABLE_CASE) }

#if defined(__x86_64__) && defined(__GNUC__)
#include <immintrin.h>
#define RK_AVX2 __attribute__((target("avx2")))

#define RK_DEFINE_AVX2(CODE, FROM, TO, NAME)                                                                   \
    RK_AVX2 RK_INLINE void rk_avx2_##NAME(const char *in, char *out, int64_t items, int64_t bytes, int has_slack) { \
        enum { STEP = 32 / sizeof(TO) * sizeof(FROM) };                                                        \
        if (!has_slack) return rk_##NAME(in, out, items, bytes, has_slack);                                    \
        const char *end = out + bytes;                                                                         \
        do {                                                                                                   \
            _mm256_storeu_si256((__m256i *)out, _mm256_cvt##NAME(_mm_loadu_si128((const __m128i *)in)));       \
            _mm256_storeu_si256((__m256i *)out + 1, _mm256_cvt##NAME(_mm_loadu_si128((const __m128i *)(in + STEP)))); \
            in += 2 * STEP, out += RK_LINE;                                                                    \
        } while (out < end);                                                                                   \
    }
RK_WIDENINGS(RK_DEFINE_AVX2)

#define RK_AVX2_CASE(CODE, FROM, TO, NAME) RK_CASE(CODE, TO, rk_avx2_##NAME)
RK_AVX2 static void rk_copy_with_avx2(rk_copy job, int64_t ahead_bytes) { RK_COPY_RUNS(RK_AVX2_CASE) }
#endif

static inline void rk_copy_values(const rk_copy *job) {
    if (job->out == job->out_end) return;
    /* As much is fetched ahead for each record as the mean one has, because a loop of varying length mispredicts. */
    int64_t rows = (job->out_end - job->out) / (job->row_items * job->item_bytes);
    int64_t mean_bytes = rows * job->buffers[job->chunks[0]].row_bytes / job->records;
    int64_t ahead_bytes = mean_bytes < 32 ? 31 : mean_bytes < 1024 ? mean_bytes : 1024; /* the least that is loaded */
#ifdef RK_AVX2
    if (__builtin_cpu_supports("avx2")) return rk_copy_with_avx2(*job, ahead_bytes);
#endif
    rk_copy_portably(*job, ahead_bytes);
}

#endif
