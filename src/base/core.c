#include "servemem/core.h"

#include <stdlib.h>

const char *sm_version(void)
{
    return SM_VERSION;
}

void sm_free(void *text)
{
    free(text);
}
