/* Growing columns, one per rule of a plan. A function that returns false has refused a value, and may have left
 * part of it behind: rk_truncate then goes back to the last whole record. Nothing here needs the GIL. */
#ifndef RK_COLUMNS_H
#define RK_COLUMNS_H

#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { RK_OBJECT, RK_LIST, RK_NUMBER, RK_STRING, RK_BYTES, RK_JSON, RK_NULL, RK_SKIPPED };
/* In the order of NUMBER_SOURCES. */
enum { RK_BOOL, RK_I8, RK_I16, RK_I32, RK_I64, RK_U8, RK_U16, RK_U32, RK_U64, RK_F16, RK_F32, RK_F64, RK_OTHER };

typedef struct {
    char *bytes;
    size_t size, capacity;
} rk_buffer;

typedef struct rk_column {
    int kind, type, dimensions;
    uint8_t code;
    bool is_declared;
    unsigned sources; /* a bit per type */
    int64_t low, tick;
    uint64_t high;
    size_t *shape, item_bytes, row_bytes;
    const char *key;
    size_t key_size;
    struct rk_column *children; /* an object's members, or a list's one item */
    size_t child_count;
    uint32_t *table; /* open addressing: a member's number plus one */
    size_t table_mask;
    void *as_json;

    size_t count;
    rk_buffer data, offsets;
    rk_buffer codes; /* only as far as the last null, so that values which are present cost nothing here */
} rk_column;

typedef struct {
    size_t nbytes, limit;
    bool is_out_of_memory;
    rk_buffer scratch, keys;
} rk_builder;

typedef struct {
    int type;
    int64_t whole; /* the bits of a uint64, if that is the type */
    double real;
} rk_number;

static bool rk_grow(rk_builder *builder, rk_buffer *buffer, size_t extra) {
    size_t needed = buffer->size + extra, capacity = needed > 2 * buffer->capacity ? needed : 2 * buffer->capacity;
    char *bytes = realloc(buffer->bytes, capacity + 64);
    if (!bytes) {
        builder->is_out_of_memory = true;
        return false;
    }
    buffer->bytes = bytes;
    buffer->capacity = capacity + 64;
    return true;
}

static inline bool rk_reserve(rk_builder *builder, rk_buffer *buffer, size_t extra) {
    return buffer->capacity - buffer->size > extra || rk_grow(builder, buffer, extra);
}

static inline bool rk_put(rk_builder *builder, rk_buffer *buffer, const void *bytes, size_t size) {
    if (!rk_reserve(builder, buffer, size)) return false;
    memcpy(buffer->bytes + buffer->size, bytes, size);
    buffer->size += size;
    return true;
}

/* Count bytes towards the record's limit. */
static inline bool rk_charge(rk_builder *builder, size_t size) {
    if (size > builder->limit - builder->nbytes) return false;
    builder->nbytes += size;
    return true;
}

/* Room for that many more bytes of a column's data, which the caller fills; or NULL. */
static inline char *rk_extend(rk_builder *builder, rk_column *column, size_t size) {
    if (!rk_charge(builder, size) || !rk_reserve(builder, &column->data, size)) return NULL;
    column->data.size += size;
    return column->data.bytes + column->data.size - size;
}

static inline bool rk_has_offsets(const rk_column *column) {
    return column->kind == RK_LIST || (column->kind >= RK_STRING && column->kind <= RK_JSON);
}

/* Close a list or blob whose content has been added. */
static inline bool rk_end_sequence(rk_builder *builder, rk_column *column) {
    int64_t end = column->kind == RK_LIST ? column->children->count : column->data.size;
    column->count++;
    return rk_charge(builder, sizeof end) && rk_put(builder, &column->offsets, &end, sizeof end);
}

static bool rk_add_zeros(rk_builder *builder, rk_column *column) {
    char *row = rk_extend(builder, column, column->row_bytes);
    if (row) memset(row, 0, column->row_bytes);
    column->count++;
    return row != NULL;
}

/* Give every entry so far its code. */
static bool rk_fill_codes(rk_builder *builder, rk_column *column) {
    size_t missing = column->count - column->codes.size;
    if (!rk_reserve(builder, &column->codes, missing)) return false;
    memset(column->codes.bytes + column->codes.size, 0, missing);
    column->codes.size = column->count;
    return true;
}

static bool rk_add_null(rk_builder *builder, rk_column *column, uint8_t code) {
    if (column->kind == RK_OBJECT && column->child_count) {
        for (size_t i = 0; i < column->child_count; i++)
            if (!rk_add_null(builder, column->children + i, code)) return false;
        column->count++;
        return true;
    }
    if (!rk_fill_codes(builder, column) || !rk_put(builder, &column->codes, &code, 1)) return false;
    return rk_has_offsets(column) ? rk_end_sequence(builder, column) : rk_add_zeros(builder, column);
}

/* Close an object of which that many members have been added. The others are null. */
static inline bool rk_end_object(rk_builder *builder, rk_column *column, size_t given) {
    if (!column->child_count && column->code) return rk_add_zeros(builder, column);
    for (size_t i = 0; given < column->child_count && i < column->child_count; i++) {
        rk_column *member = column->children + i;
        if (member->count == column->count && !rk_add_null(builder, member, member->code)) return false;
    }
    column->count++;
    return true;
}

static void rk_truncate(rk_column *column, size_t count) {
    size_t inner = count;
    column->count = count;
    if (column->codes.size > count) column->codes.size = count;
    if (rk_has_offsets(column)) {
        inner = ((int64_t *)column->offsets.bytes)[count];
        column->offsets.size = (count + 1) * sizeof(int64_t);
    }
    column->data.size = column->child_count ? 0 : rk_has_offsets(column) ? inner : count * column->row_bytes;
    for (size_t i = 0; i < column->child_count; i++) rk_truncate(column->children + i, inner);
}

static void rk_free(rk_column *column) {
    for (size_t i = 0; i < column->child_count; i++) rk_free(column->children + i);
    void *owned[] = {column->children,   column->table,         column->shape,
                     column->data.bytes, column->offsets.bytes, column->codes.bytes};
    for (size_t i = 0; i < sizeof owned / sizeof *owned; i++) free(owned[i]);
}

static inline uint32_t rk_hash(const char *key, size_t size) {
    uint32_t hash = 2166136261u; /* FNV-1a */
    for (size_t i = 0; i < size; i++) hash = (hash ^ (uint8_t)key[i]) * 16777619u;
    return hash;
}

static bool rk_index_members(rk_column *object) {
    size_t places = 2;
    while (places < 2 * object->child_count) places *= 2;
    if (!(object->table = calloc(places, sizeof *object->table))) return false;
    object->table_mask = places - 1;
    for (size_t i = 0; i < object->child_count; i++) {
        size_t at = rk_hash(object->children[i].key, object->children[i].key_size);
        while (object->table[at & object->table_mask]) at++;
        object->table[at & object->table_mask] = i + 1;
    }
    return true;
}

static inline bool rk_is_named(const rk_column *column, const char *key, size_t size) {
    return column->key_size == size && !memcmp(column->key, key, size);
}

/* The member with that key, which is most likely number `guess`; or NULL if there is none, or it came already. */
static inline rk_column *rk_member(rk_column *object, size_t guess, const char *key, size_t size) {
    rk_column *member = guess < object->child_count ? object->children + guess : NULL;
    if (!member || !rk_is_named(member, key, size)) {
        size_t at = rk_hash(key, size);
        do {
            uint32_t number = object->table[at++ & object->table_mask];
            if (!number) return NULL;
            member = object->children + number - 1;
        } while (!rk_is_named(member, key, size));
    }
    return member->count == object->count ? member : NULL;
}

/* The nearest float16, or false if that is infinite and `value` is not. */
static bool rk_to_half(double value, uint16_t *half) {
    double size = fabs(value);
    *half = signbit(value) ? 0x8000 : 0;
    if (!isfinite(value)) {
        *half |= isnan(value) ? 0x7E00 : 0x7C00;
        return true;
    }
    if (size >= 65520) return false;
    int exponent = size < 0x1p-14 ? -14 : ilogb(size);
    *half |= ((exponent + 14) << 10) + (int)nearbyint(ldexp(size, 10 - exponent));
    return true;
}

static double rk_from_half(uint16_t half) {
    int exponent = half >> 10 & 31, fraction = half & 1023;
    double size = exponent == 31 ? (fraction ? NAN : INFINITY)
                  : exponent     ? ldexp(1024 + fraction, exponent - 25)
                                 : ldexp(fraction, -24);
    return half >> 15 ? -size : size;
}

#define RK_STORE(ctype, value) { ctype stored = (ctype)(value); memcpy(out, &stored, sizeof stored); }
#define RK_LOAD(ctype, field) { ctype loaded; memcpy(&loaded, in, sizeof loaded); number.field = loaded; break; }

static inline void rk_store_whole(char *out, size_t item_bytes, uint64_t whole) {
    if (item_bytes == 8) RK_STORE(uint64_t, whole)
    else if (item_bytes == 4) RK_STORE(uint32_t, whole)
    else if (item_bytes == 2) RK_STORE(uint16_t, whole)
    else RK_STORE(uint8_t, whole)
}

static inline rk_number rk_load(const char *in, int type) {
    rk_number number = {type, 0, 0};
    switch (type) {
    case RK_BOOL: number.whole = *in != 0; break;
    case RK_I8: RK_LOAD(int8_t, whole)
    case RK_I16: RK_LOAD(int16_t, whole)
    case RK_I32: RK_LOAD(int32_t, whole)
    case RK_U8: RK_LOAD(uint8_t, whole)
    case RK_U16: case RK_F16: RK_LOAD(uint16_t, whole)
    case RK_U32: RK_LOAD(uint32_t, whole)
    case RK_F32: RK_LOAD(float, real)
    case RK_F64: RK_LOAD(double, real)
    default: RK_LOAD(int64_t, whole)
    }
    if (type == RK_F16) number.real = rk_from_half((uint16_t)number.whole);
    return number;
}

/* Write a number as the column's type, if the plan allows that. */
static inline bool rk_store(const rk_column *column, rk_number number, char *out) {
    if (!(column->sources >> number.type & 1)) return false;
    bool is_whole = number.type < RK_F16, wants_whole = column->type < RK_F16;
    if (!is_whole && wants_whole) {
        if (!(number.real >= -0x1p63 && number.real < 0x1p64) || number.real != floor(number.real)) return false;
        number.type = number.real < 0 ? RK_I64 : RK_U64;
        number.whole = number.real < 0 ? (int64_t)number.real : (int64_t)(uint64_t)number.real;
    }
    if (is_whole || wants_whole) {
        bool is_negative = number.whole < 0 && number.type != RK_U64;
        if (is_negative ? number.whole < column->low : (uint64_t)number.whole > column->high) return false;
    }
    double real = is_whole ? (double)number.whole : number.real;
    if (wants_whole) {
        rk_store_whole(out, column->item_bytes, number.whole);
    } else if (column->type == RK_F64) {
        RK_STORE(double, real)
    } else if (column->type == RK_F32) {
        if (isinf((float)real) && !isinf(real)) return false;
        RK_STORE(float, real)
    } else {
        uint16_t half;
        if (!rk_to_half(real, &half)) return false;
        RK_STORE(uint16_t, half)
    }
    return true;
}

/* The same for an array. */
static bool rk_store_all(const rk_column *column, const char *in, int type, size_t item_bytes, size_t count,
                         char *out) {
    if (!(column->sources >> type & 1)) return false;
    if (type == column->type && (type >= RK_F16 || column->is_declared)) {
        memcpy(out, in, count * item_bytes);
        return true;
    }
    for (size_t i = 0; i < count; i++)
        if (!rk_store(column, rk_load(in + i * item_bytes, type), out + i * column->item_bytes)) return false;
    return true;
}

#endif
