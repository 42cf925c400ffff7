/* The inner loop of a gather: copy each record's values, and widen integers that are stored narrow. */
#ifndef RK_WIDEN_H
#define RK_WIDEN_H

#include <stdint.h>
#include <string.h>

enum { RK_SAME, RK_U8, RK_I8, RK_U16, RK_I16, RK_U32, RK_I32 };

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
#define RK_LOOK_AHEAD 8

/* Where both sides have room, whole lines are written and the next record overwrites the excess. Short records
 * then cost no branch that depends on their length. */
#define RK_DEFINE_WIDEN(FROM, TO)                                                                              \
    RK_INLINE void rk_widen_##FROM##_##TO(const char *in, const char *in_end, char *out, char *out_end,        \
                                          int64_t items) {                                                     \
        enum { STEP = RK_LINE / sizeof(TO) };                                                                  \
        typedef FROM __attribute__((aligned(1), may_alias)) unaligned;                                         \
        const unaligned *__restrict__ from = (const unaligned *)in;                                            \
        TO *__restrict__ to = (TO *)out;                                                                       \
        if (items == 1) {                                                                                      \
            *to = (TO)*from;                                                                                   \
        } else if ((items + STEP) * sizeof(FROM) <= (size_t)(in_end - in) &&                                   \
                   (items + STEP) * sizeof(TO) <= (size_t)(out_end - out)) {                                   \
            do {                                                                                               \
                FROM narrow[STEP];                                                                             \
                memcpy(narrow, from, sizeof narrow);                                                           \
                for (int i = 0; i < STEP; i++) to[i] = (TO)narrow[i];                                          \
                from += STEP, to += STEP, items -= STEP;                                                       \
            } while (items > 0);                                                                               \
        } else {                                                                                               \
            for (int64_t i = 0; i < items; i++) to[i] = (TO)from[i];                                           \
        }                                                                                                      \
    }

#define RK_WIDENINGS(EACH)                                                                                     \
    EACH(RK_U8, uint8_t, int16_t) EACH(RK_I8, int8_t, int16_t)                                                 \
    EACH(RK_U8, uint8_t, int32_t) EACH(RK_I8, int8_t, int32_t)                                                 \
    EACH(RK_U16, uint16_t, int32_t) EACH(RK_I16, int16_t, int32_t)                                             \
    EACH(RK_U8, uint8_t, int64_t) EACH(RK_I8, int8_t, int64_t)                                                 \
    EACH(RK_U16, uint16_t, int64_t) EACH(RK_I16, int16_t, int64_t)                                             \
    EACH(RK_U32, uint32_t, int64_t) EACH(RK_I32, int32_t, int64_t)

#define RK_DEFINITION(CODE, FROM, TO) RK_DEFINE_WIDEN(FROM, TO)
#define RK_CASE(CODE, FROM, TO)                                                                                \
    case CODE * 16 + sizeof(TO):                                                                               \
        rk_widen_##FROM##_##TO(in, buffer->end, out, job.out_end, items);                                      \
        break;

RK_WIDENINGS(RK_DEFINITION)

RK_INLINE void rk_copy_records(const rk_copy job) {
    char *out = job.out;
    if (out == job.out_end) return;
    /* A fixed number of lines for each record, from the mean size, because a loop of varying length mispredicts. */
    const rk_buffer *sample = &job.buffers[job.chunks[0]];
    int64_t mean_bytes = (job.out_end - out) / (job.row_items * job.item_bytes) * sample->row_bytes / job.records;
    int64_t ahead_bytes = mean_bytes < 1024 ? mean_bytes + RK_LINE / 2 : 1024;
    for (int64_t record = 0; record < job.records; record++) {
        if (record + RK_LOOK_AHEAD < job.known) {
            const rk_buffer *later = &job.buffers[job.chunks[record + RK_LOOK_AHEAD]];
            const char *first = later->data + job.spans[record + RK_LOOK_AHEAD].start * later->row_bytes;
            for (int64_t at = 0; at < ahead_bytes; at += RK_LINE) __builtin_prefetch(first + at);
        }
        const rk_buffer *buffer = &job.buffers[job.chunks[record]];
        const char *in = buffer->data + job.spans[record].start * buffer->row_bytes;
        int64_t items = (job.spans[record].stop - job.spans[record].start) * job.row_items;
        int64_t bytes = items * job.item_bytes;
        switch (buffer->stored_as * 16 + job.item_bytes) {
            RK_WIDENINGS(RK_CASE)
        default:
            if (bytes <= RK_LINE && buffer->end - in >= RK_LINE && job.out_end - out >= RK_LINE)
                memcpy(out, in, RK_LINE);
            else
                memcpy(out, in, bytes);
        }
        out += bytes;
    }
}

#if defined(__x86_64__) && defined(__GNUC__)
__attribute__((target("avx2"))) static void rk_copy_records_avx2(const rk_copy *job) { rk_copy_records(*job); }
#endif

static void rk_copy_values(const rk_copy *job) {
#if defined(__x86_64__) && defined(__GNUC__)
    if (__builtin_cpu_supports("avx2")) return rk_copy_records_avx2(job);
#endif
    rk_copy_records(*job);
}

#endif
