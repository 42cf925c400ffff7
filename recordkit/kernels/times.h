/* The common spellings of ISO 8601 as a count of a column's ticks. */
#ifndef RK_TIMES_H
#define RK_TIMES_H

#include "columns.h"

typedef struct {
    const char *at, *end;
    bool is_valid;
} rk_clock_text;

static inline bool rk_accept(rk_clock_text *text, char mark) {
    return text->at < text->end && *text->at == mark && ++text->at;
}

/* `count` digits that make a number from `least` to `most`, after the mark `before` unless that is 0. */
static inline int64_t rk_part(rk_clock_text *text, char before, int count, int least, int most) {
    int64_t value = 0;
    text->is_valid &= (!before || rk_accept(text, before)) && text->end - text->at >= count;
    for (int i = 0; text->is_valid && i < count; i++) {
        text->is_valid = (unsigned)(*text->at - '0') < 10;
        value = value * 10 + (*text->at++ - '0');
    }
    text->is_valid &= value >= least && value <= most;
    return text->is_valid ? value : least;
}

/* Only years that nanoseconds can count, so no finer unit that the field may grow into overflows. */
static bool rk_store_time(const rk_column *column, const char *start, size_t size, char *out) {
    static const int days_before[] = {0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334, 365};
    rk_clock_text text = {start, start + size, column->tick > 0};
    int64_t year = rk_part(&text, 0, 4, 1678, 2261), month = rk_part(&text, '-', 2, 1, 12);
    bool is_leap = year % 4 == 0 && (year % 100 || year % 400 == 0);
    int64_t day = rk_part(&text, '-', 2, 1, days_before[month] - days_before[month - 1] + (is_leap && month == 2));
    int64_t past = year - 1, days = 365 * past + past / 4 - past / 100 + past / 400 - 719162;
    int64_t seconds = 86400 * (days + days_before[month - 1] + (is_leap && month > 2) + day - 1), fraction = 0;
    if (rk_accept(&text, 'T') || rk_accept(&text, ' ')) {
        seconds += 3600 * rk_part(&text, 0, 2, 0, 23);
        seconds += 60 * rk_part(&text, ':', 2, 0, 59);
        seconds += rk_part(&text, ':', 2, 0, 59);
        if (rk_accept(&text, '.')) {
            int64_t worth = 100000000;
            do fraction += worth * rk_part(&text, 0, 1, 0, 9);
            while ((worth /= 10) && text.at < text.end && (unsigned)(*text.at - '0') < 10);
        }
        int sign = rk_accept(&text, '+') ? 1 : -rk_accept(&text, '-');
        if (sign) {
            seconds -= sign * 3600 * rk_part(&text, 0, 2, 0, 23);
            seconds -= sign * 60 * rk_part(&text, ':', 2, 0, 59);
        } else {
            rk_accept(&text, 'Z');
        }
    }
    int64_t nanoseconds = seconds * 1000000000 + fraction;
    if (!text.is_valid || text.at != text.end || nanoseconds % column->tick) return false;
    rk_store_whole(out, sizeof nanoseconds, nanoseconds / column->tick);
    return true;
}

#endif
