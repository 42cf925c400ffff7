/* JSON text straight into columns. Reads and refuses as the functions of json_tokens.h do. */
#ifndef RK_JSON_COLUMNS_H
#define RK_JSON_COLUMNS_H

#include "json_tokens.h"
#include "times.h"

static rk_text rk_parse_value(rk_builder *builder, rk_column *column, rk_text at, rk_text end, int room);

/* Token ids are the usual bulk of a file: take numbers of up to seven digits, each with its comma, a word at a time.
 * `gap` is constant so that finding the next number need not wait for a look at the space before it. */
static inline __attribute__((always_inline)) rk_text rk_short_numbers(
    char **out, const char *out_end, size_t item_bytes, uint64_t high, rk_text at, rk_text end, int gap) {
    char *next = *out;
    for (; end - at > 10 && next < out_end; next += item_bytes) {
        uint64_t digits = rk_word(at) ^ RK_EACH_BYTE('0');
        uint64_t others = (digits | (digits + RK_EACH_BYTE(0x80 - 10))) & RK_EACH_BYTE(0x80);
        if (!others) break;
        int size = __builtin_ctzll(others) >> 3;
        if (!size || at[size] != ',' || (gap == 2 && at[size + 1] != ' ') || ((*at == '0') & (size > 1))) break;
        digits <<= 64 - 8 * size;
        digits = (digits * (10 << 8 | 1) >> 8) & 0x00FF00FF00FF00FF;
        digits = (digits * (100 << 16 | 1) >> 16) & 0x0000FFFF0000FFFF;
        digits = digits * (10000ull << 32 | 1) >> 32;
        if (digits > high) break;
        rk_store_whole(next, item_bytes, digits);
        at += size + gap;
    }
    *out = next;
    return at;
}

static inline rk_text rk_parse_short_numbers(rk_builder *builder, rk_column *item, rk_text at, rk_text end) {
    enum { RUN_BYTES = 2048 };
    if (!rk_reserve(builder, &item->data, RUN_BYTES)) return NULL;
    char *first = item->data.bytes + item->data.size, *out = first, *last = first + RUN_BYTES;
    size_t size = item->item_bytes;
    if (at[-1] == ' ') {
        at = size == 8 ? rk_short_numbers(&out, last, 8, item->high, at, end, 2)
                       : rk_short_numbers(&out, last, size, item->high, at, end, 2);
    } else {
        at = size == 8 ? rk_short_numbers(&out, last, 8, item->high, at, end, 1)
                       : rk_short_numbers(&out, last, size, item->high, at, end, 1);
    }
    item->data.size += out - first;
    item->count += (size_t)(out - first) >> __builtin_ctzll(size);
    return rk_charge(builder, out - first) ? rk_skip_space(at, end) : NULL;
}

static rk_text rk_parse_list(rk_builder *builder, rk_column *column, rk_text at, rk_text end, int room) {
    rk_column *item = column->children;
    bool takes_whole = !item->dimensions && item->type < RK_F16 && item->sources >> RK_I64 & 1;
    rk_text stop;
    if (!(at = rk_mark(at, end, '['))) return NULL;
    for (bool is_first = true; !(stop = rk_mark(at, end, ']')); is_first = false) {
        if (!is_first && (at = rk_mark(at, end, ',')) && takes_whole)
            at = rk_parse_short_numbers(builder, item, at, end);
        if (!at || !(at = rk_parse_value(builder, item, at, end, room - 1))) return NULL;
    }
    return rk_end_sequence(builder, column) ? stop : NULL;
}

static inline rk_text rk_parse_key(rk_builder *builder, rk_column *object, rk_text at, rk_text end, size_t guess,
                                   rk_column **member) {
    builder->scratch.size = 0;
    if (!(at = rk_string(builder, &builder->scratch, at, end, false))) return NULL;
    *member = rk_member(object, guess, builder->scratch.bytes, builder->scratch.size);
    return *member ? rk_mark(at, end, ':') : NULL;
}

static rk_text rk_parse_object(rk_builder *builder, rk_column *column, rk_text at, rk_text end, int room) {
    size_t given = 0, guess = 0;
    rk_text stop;
    if (!(at = rk_mark(at, end, '{'))) return NULL;
    for (; !(stop = rk_mark(at, end, '}')); given++) {
        rk_column *member = NULL;
        if (given && !(at = rk_mark(at, end, ','))) return NULL;
        if (!(at = rk_parse_key(builder, column, at, end, guess, &member))) return NULL;
        if (!(at = rk_parse_value(builder, member, at, end, room - 1))) return NULL;
        guess = member - column->children + 1;
    }
    return rk_end_object(builder, column, given) ? stop : NULL;
}

/* The part of a row from that dimension on. */
static rk_text rk_parse_row(const rk_column *column, int dimension, char **out, rk_text at, rk_text end) {
    if (dimension == column->dimensions) {
        rk_number number;
        char *item = *out;
        *out += column->item_bytes;
        if (column->tick && column->is_declared && at < end && *at == '"') {
            rk_text stop = memchr(at + 1, '"', end - at - 1);
            return stop && rk_store_time(column, (const char *)at + 1, stop - at - 1, item) ? stop + 1 : NULL;
        }
        return (at = rk_read_number(at, end, &number)) && rk_store(column, number, item) ? at : NULL;
    }
    at = column->is_declared ? rk_mark(at, end, '[') : NULL;
    for (size_t i = 0; at && i < column->shape[dimension]; i++)
        if (!i || (at = rk_mark(at, end, ','))) at = rk_parse_row(column, dimension + 1, out, at, end);
    return rk_mark(at, end, ']');
}

static rk_text rk_parse_value(rk_builder *builder, rk_column *column, rk_text at, rk_text end, int room) {
    if (at < end && *at == 'n')
        return (at = rk_literal(at, end, "null")) && rk_add_null(builder, column, column->code) ? at : NULL;
    size_t size = column->data.size;
    switch (column->kind) {
    case RK_OBJECT:
        return room > 0 ? rk_parse_object(builder, column, at, end, room) : NULL;
    case RK_LIST:
        return room > 0 ? rk_parse_list(builder, column, at, end, room) : NULL;
    case RK_NUMBER: {
        char *out = room >= column->dimensions ? rk_extend(builder, column, column->row_bytes) : NULL;
        column->count++;
        return out ? rk_parse_row(column, 0, &out, at, end) : NULL;
    }
    case RK_SKIPPED:
        builder->scratch.size = 0;
        at = rk_copy_value(builder, &builder->scratch, at, end, room);
        return at && rk_add_null(builder, column, column->code) ? at : NULL;
    case RK_JSON:
        at = rk_copy_value(builder, &column->data, at, end, room);
        break;
    case RK_STRING:
        at = rk_string(builder, &column->data, at, end, false);
        break;
    default:
        return NULL;
    }
    return at && rk_charge(builder, column->data.size - size) && rk_end_sequence(builder, column) ? at : NULL;
}

static bool rk_parse_record(rk_builder *builder, rk_column *root, rk_text at, rk_text end, int room) {
    builder->keys.size = 0;
    return rk_parse_object(builder, root, at, end, room) == end;
}

#endif
