#include <ctype.h>
#include <math.h>
#include <string.h>

#include "run/log/scan.h"

enum { STAMP_WITHIN_BYTES = 200 };

/* Whether the text starts with `shape`, in which a 0 stands for any digit. */
static bool has_shape(const char *at, const char *end, const char *shape)
{
    for (; *shape; at++, shape++)
        if (at == end || (*shape == '0' ? !isdigit((unsigned char)*at) : *at != *shape))
            return false;
    return true;
}

static double digits(const char *at, size_t count)
{
    return sm_log_number((sm_log_span){at, count});
}

double sm_log_stamp(sm_log_span text)
{
    const char *end = text.at + sm_min(text.size, STAMP_WITHIN_BYTES);
    for (const char *at = text.at; at < end; at++) {
        if (has_shape(at, end, "00:00:00") && (at == text.at || at[-1] == ' ' || at[-1] == 'T')) {
            double fraction = has_shape(at + 8, end, ".000") ? digits(at + 9, 3) / 1000 : 0;
            return digits(at, 2) * 3600 + digits(at + 3, 2) * 60 + digits(at + 6, 2) + fraction;
        }
        /* llama.cpp: minutes, seconds, milliseconds and microseconds since its launch (common/log.cpp). */
        size_t width = has_shape(at, end, "00") ? 2 : 1;
        if (has_shape(at + width - 1, end, "0.00.000.000 "))
            return digits(at, width) * 60 + digits(at + width + 1, 6);
    }
    return NAN;
}
