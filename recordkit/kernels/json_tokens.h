/* JSON's strings and numbers, and any value in the spelling of a json field.
 * Each function reads at `at`, never at or past `end`, and returns where it stopped, or NULL to refuse. */
#ifndef RK_JSON_TOKENS_H
#define RK_JSON_TOKENS_H

#include "columns.h"
#include "decimals.h"

typedef const unsigned char *rk_text;

#define RK_EACH_BYTE(byte) (0x0101010101010101ull * (byte))

enum { RK_MOST_KEYS = 2048, RK_MOST_DIGITS = 600 }; /* of a json value's object, and of its whole number */

/* The next eight bytes, the first one lowest. */
static inline uint64_t rk_word(rk_text at) {
    uint64_t word;
    memcpy(&word, at, sizeof word);
#if __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__
    word = __builtin_bswap64(word);
#endif
    return word;
}

static inline rk_text rk_skip_space(rk_text at, rk_text end) {
    while (at < end && *at <= ' ' && (*at == ' ' || *at == '\n' || *at == '\r' || *at == '\t')) at++;
    return at;
}

static inline rk_text rk_literal(rk_text at, rk_text end, const char *word) {
    size_t size = strlen(word);
    return (size_t)(end - at) >= size && !memcmp(at, word, size) ? at + size : NULL;
}

/* Pass over one mark of punctuation and the space around it. Passes a refusal on. */
static inline rk_text rk_mark(rk_text at, rk_text end, char mark) {
    if (!at) return NULL;
    at = rk_skip_space(at, end);
    return at < end && *at == mark ? rk_skip_space(at + 1, end) : NULL;
}

static inline bool rk_is_digit(rk_text at, rk_text end) { return at < end && (unsigned)(*at - '0') < 10; }

/* The size of the valid UTF-8 character that starts with a byte above 127, or 0. */
static inline int rk_character_size(rk_text at, rk_text end) {
    int size = *at < 0xC2 ? 0 : *at < 0xE0 ? 2 : *at < 0xF0 ? 3 : *at < 0xF5 ? 4 : 0;
    if (!size || end - at < size) return 0;
    unsigned least = *at == 0xE0 ? 0xA0 : *at == 0xF0 ? 0x90 : 0x80;
    unsigned most = *at == 0xED ? 0x9F : *at == 0xF4 ? 0x8F : 0xBF;
    if (at[1] < least || at[1] > most) return 0;
    for (int i = 2; i < size; i++)
        if (at[i] >> 6 != 2) return 0;
    return size;
}

/* Find the quote or backslash that ends a run of characters which stand for themselves. */
static inline rk_text rk_plain_run(rk_text at, rk_text end) {
    while (at < end) {
        if (end - at >= 8 && *at < 0x80) {
            uint64_t word = rk_word(at), one = RK_EACH_BYTE(1);
            uint64_t special = (word | (word - RK_EACH_BYTE(' ')) | ((word ^ RK_EACH_BYTE('"')) - one) |
                                ((word ^ RK_EACH_BYTE('\\')) - one)) & RK_EACH_BYTE(0x80);
            at += special ? __builtin_ctzll(special) >> 3 : 8;
            if (!special) continue;
        }
        if (*at == '"' || *at == '\\') return at;
        int size = *at >= 0x80 ? rk_character_size(at, end) : *at >= ' ';
        if (!size) break;
        at += size;
    }
    return NULL;
}

/* The code of a backslash, u and four hexadecimal digits, or -1. */
static inline int32_t rk_unit(rk_text at, rk_text end) {
    if (end - at < 6 || at[0] != '\\' || at[1] != 'u') return -1;
    int32_t unit = 0;
    for (int i = 2; i < 6; i++) {
        unsigned digit = at[i] - '0', letter = (at[i] | 32) - 'a';
        if (digit > 9 && letter > 5) return -1;
        unit = unit << 4 | (digit <= 9 ? digit : letter + 10);
    }
    return unit;
}

static const char rk_escape_letters[] = "\"\\bfnrt/", rk_escaped[] = "\"\\\b\f\n\r\t/";

static inline rk_text rk_escape(rk_text at, rk_text end, int32_t *code) {
    if ((*code = rk_unit(at, end)) >= 0) {
        int32_t second = *code >> 10 == 0xD800 >> 10 ? rk_unit(at + 6, end) : -1;
        if (second >> 10 != 0xDC00 >> 10) return at + 6;
        *code = 0x10000 + ((*code & 1023) << 10 | (second & 1023));
        return at + 12;
    }
    const char *letter = end - at >= 2 ? memchr(rk_escape_letters, at[1], 8) : NULL;
    if (!letter) return NULL;
    *code = rk_escaped[letter - rk_escape_letters];
    return at + 2;
}

static inline bool rk_put_character(rk_builder *builder, rk_buffer *out, int32_t code, bool as_json) {
    char bytes[16];
    int size = code < 0x80 ? 1 : code < 0x800 ? 2 : code < 0x10000 ? 3 : 4;
    if (as_json && (code < ' ' || code == '"' || code == '\\')) {
        const char *known = memchr(rk_escaped, code, 7);
        size = known ? snprintf(bytes, sizeof bytes, "\\%c", rk_escape_letters[known - rk_escaped])
                     : snprintf(bytes, sizeof bytes, "\\u%04x", (unsigned)code);
    } else {
        for (int i = size - 1; i > 0; i--, code >>= 6) bytes[i] = (char)(0x80 | (code & 63));
        bytes[0] = (char)(size == 1 ? code : 0xF00 >> size | code);
    }
    return rk_put(builder, out, bytes, size);
}

/* A string's characters in UTF-8, without its quotes. */
static inline rk_text rk_string(rk_builder *builder, rk_buffer *out, rk_text at, rk_text end, bool as_json) {
    if (at == end || *at++ != '"') return NULL;
    for (;;) {
        int32_t code;
        rk_text stop = rk_plain_run(at, end);
        if (!stop || !rk_put(builder, out, at, stop - at)) return NULL;
        if (*stop == '"') return stop + 1;
        if (!(at = rk_escape(stop, end, &code)) || !rk_put_character(builder, out, code, as_json)) return NULL;
    }
}

/* A number as it is written: about digits * 10^power. */
typedef struct {
    uint64_t digits;
    int64_t power;
    bool is_negative, is_whole, is_cut; /* cut: some digits after the nineteenth were not 0 */
} rk_decimal;

static inline rk_text rk_digits(rk_text at, rk_text end, rk_decimal *decimal, bool in_fraction) {
    if (!rk_is_digit(at, end)) return NULL;
    for (; rk_is_digit(at, end); at++) {
        bool has_room = decimal->digits < 1000000000000000000ull;
        if (has_room) decimal->digits = decimal->digits * 10 + (*at - '0');
        else decimal->is_cut |= *at != '0';
        decimal->power += !has_room - in_fraction;
    }
    return at;
}

static inline rk_text rk_read_decimal(rk_text at, rk_text end, rk_decimal *decimal) {
    *decimal = (rk_decimal){0, 0, at < end && *at == '-', true, false};
    at += decimal->is_negative;
    at = at < end && *at == '0' ? at + 1 : rk_digits(at, end, decimal, false);
    if (at && at < end && *at == '.') {
        decimal->is_whole = false;
        at = rk_digits(at + 1, end, decimal, true);
    }
    if (at && at < end && (*at | 32) == 'e') {
        int sign = ++at < end && *at == '-' ? -1 : 1;
        rk_decimal exponent = {0};
        at = rk_digits(at + (at < end && (*at == '-' || *at == '+')), end, &exponent, false);
        if (exponent.digits > 9999) return NULL;
        decimal->is_whole = false;
        decimal->power += sign * (int64_t)exponent.digits;
    }
    return at;
}

static inline bool rk_magnitude(const rk_decimal *decimal, double *value) {
    double above;
    return rk_to_double(decimal->digits, decimal->power, value) &&
           (!decimal->is_cut || (rk_to_double(decimal->digits + 1, decimal->power, &above) && above == *value));
}

static rk_text rk_named_number(rk_text at, rk_text end, rk_number *number) {
    rk_text stop;
    if ((stop = rk_literal(at, end, "true"))) *number = (rk_number){RK_BOOL, 1, 0};
    else if ((stop = rk_literal(at, end, "false"))) *number = (rk_number){RK_BOOL, 0, 0};
    else if ((stop = rk_literal(at, end, "NaN"))) *number = (rk_number){RK_F64, 0, NAN};
    else if ((stop = rk_literal(at, end, "Infinity"))) *number = (rk_number){RK_F64, 0, INFINITY};
    else if ((stop = rk_literal(at, end, "-Infinity"))) *number = (rk_number){RK_F64, 0, -INFINITY};
    return stop;
}

static inline rk_text rk_read_number(rk_text at, rk_text end, rk_number *number) {
    rk_decimal decimal;
    rk_text stop = rk_read_decimal(at, end, &decimal);
    if (!stop) return rk_named_number(at, end, number);
    if (!decimal.is_whole) {
        *number = (rk_number){RK_F64, 0, 0};
        if (!rk_magnitude(&decimal, &number->real)) return NULL;
        if (decimal.is_negative) number->real = -number->real;
        return stop;
    }
    uint64_t size = decimal.digits;
    if (decimal.power) { /* a uint64 may have a twentieth digit */
        if (decimal.power > 1 || size > (UINT64_MAX - (stop[-1] - '0')) / 10) return NULL;
        size = size * 10 + (stop[-1] - '0');
    }
    if (decimal.is_negative && size > 1ull << 63) return NULL;
    *number = (rk_number){size >> 63 && !decimal.is_negative ? RK_U64 : RK_I64, decimal.is_negative ? -size : size, 0};
    return stop;
}

static rk_text rk_copy_scalar(rk_builder *builder, rk_buffer *out, rk_text at, rk_text end) {
    rk_decimal decimal;
    rk_number number;
    rk_text stop = rk_read_decimal(at, end, &decimal);
    if (stop && !decimal.is_whole) {
        char text[40] = "-";
        if (!rk_magnitude(&decimal, &number.real)) return NULL;
        if (out == &builder->scratch) return stop; /* it is only being checked */
        if (decimal.digits >= 1000000000000000ull && !rk_shortest(number.real, &decimal.digits, &decimal.power))
            return NULL;
        size_t size = decimal.is_negative + rk_spell(decimal.digits, decimal.power, text + decimal.is_negative);
        return rk_put(builder, out, text, size) ? stop : NULL;
    }
    if (stop) at += decimal.is_negative && !decimal.digits; /* -0 is 0 */
    else if (!(stop = rk_literal(at, end, "null"))) stop = rk_named_number(at, end, &number);
    return stop && stop - at <= RK_MOST_DIGITS && rk_put(builder, out, at, stop - at) ? stop : NULL;
}

static inline rk_text rk_copy_string(rk_builder *builder, rk_buffer *out, rk_text at, rk_text end) {
    at = rk_put(builder, out, "\"", 1) ? rk_string(builder, out, at, end, true) : NULL;
    return at && rk_put(builder, out, "\"", 1) ? at : NULL;
}

/* Refuses a key whose hash is among those from `first` on, as it is very likely a repeat. */
static rk_text rk_copy_key(rk_builder *builder, rk_buffer *out, rk_text at, rk_text end, size_t first) {
    size_t start = out->size, count = builder->keys.size / sizeof(uint32_t);
    if (count - first >= RK_MOST_KEYS || !(at = rk_copy_string(builder, out, at, end))) return NULL;
    uint32_t hash = rk_hash(out->bytes + start, out->size - start), repeats = 0;
    for (size_t i = first; i < count; i++) repeats += ((uint32_t *)builder->keys.bytes)[i] == hash;
    if (repeats || !rk_put(builder, &builder->keys, &hash, sizeof hash) || !rk_put(builder, out, ":", 1)) return NULL;
    return rk_mark(at, end, ':');
}

/* Any value, spelt as Python's compact json.dumps does. `room` is how many more levels of nesting are allowed. */
static rk_text rk_copy_value(rk_builder *builder, rk_buffer *out, rk_text at, rk_text end, int room) {
    if (at == end) return NULL;
    if (*at == '"') return rk_copy_string(builder, out, at, end);
    if (*at != '[' && *at != '{') return rk_copy_scalar(builder, out, at, end);
    char closer = *at == '[' ? ']' : '}';
    size_t outer_keys = builder->keys.size;
    if (room <= 0 || !rk_put(builder, out, at, 1)) return NULL;
    rk_text stop;
    at = rk_skip_space(at + 1, end);
    for (bool is_first = true; !(stop = rk_mark(at, end, closer)); is_first = false) {
        if (!is_first) at = rk_put(builder, out, ",", 1) ? rk_mark(at, end, ',') : NULL;
        if (at && closer == '}') at = rk_copy_key(builder, out, at, end, outer_keys / sizeof(uint32_t));
        if (!at || !(at = rk_copy_value(builder, out, at, end, room - 1))) return NULL;
    }
    builder->keys.size = outer_keys;
    return rk_put(builder, out, &closer, 1) ? stop : NULL;
}

#endif
