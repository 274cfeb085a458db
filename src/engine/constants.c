#include "engine/constants.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/data.h"
#include "base/units.h"

static double look_up(const char *text, const char *name, uint64_t release)
{
    double value = NAN;
    uint64_t best = 0;
    size_t size = strlen(name);
    for (const char *line = strstr(text, name); line; line = strstr(line + size, name)) {
        const char *cursor = line;
        sm_row row;
        uint64_t since;
        double number;
        if ((line != text && line[-1] != '\n') || line[size] != '\t' || !sm_row_read(&cursor, &row) ||
            !sm_parse_release(row.cells[1], &since) || !sm_parse_real(row.cells[2], &number))
            continue;
        bool better = best > release ? since < best : since <= release && since >= best;
        if (isnan(value) || better) {
            value = number;
            best = since;
        }
    }
    return value;
}

double sm_constant(const sm_constants *constants, const char *table, const char *name)
{
    double value = constants->overrides ? look_up(constants->overrides, name, constants->release) : NAN;
    if (!isnan(value))
        return value;
    char path[64];
    snprintf(path, sizeof path, "constants/%s.tsv", table);
    return look_up(sm_data(path), name, constants->release);
}
