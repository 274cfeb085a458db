#include "base/data.h"

#include <string.h>

#include "base/arith.h"

const char *sm_data(const char *name)
{
    for (const sm_data_file *file = sm_data_files; file->name; file++)
        if (!strcmp(file->name, name))
            return file->start;
    return "";
}

bool sm_row_read(const char **cursor, sm_row *row)
{
    const char *line = *cursor;
    while (*(line += strspn(line, "\n")) == '#')
        line += strcspn(line, "\n");
    size_t size = strcspn(line, "\n");
    *cursor = line + size;
    if (!size)
        return false;
    size = sm_min(size, sizeof row->text - 1);
    memcpy(row->text, line, size);
    row->text[size] = '\0';
    char *rest = row->text;
    row->count = 0;
    for (size_t i = 0; i < SM_COUNT(row->cells); i++) {
        row->count += rest != NULL;
        row->cells[i] = rest ? strsep(&rest, "\t") : "";
    }
    return true;
}
