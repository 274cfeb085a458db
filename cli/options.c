#include <string.h>

#include "cli.h"

static bool is_named(const char *word, size_t size, const char *names)
{
    while (*names) {
        size_t length = strcspn(names, " ");
        if (length == size && !strncmp(names, word, size))
            return true;
        names += length + (names[length] == ' ');
    }
    return false;
}

bool cli_switch(cli_words *words, const char *names)
{
    const char *word = words->items[words->at];
    bool found = is_named(word, strlen(word), names);
    words->at += found;
    return found;
}

bool cli_option(cli_words *words, const char *names, const char **value)
{
    const char *word = words->items[words->at];
    size_t size = strcspn(word, "=");
    if (!is_named(word, size, names))
        return false;
    words->at++;
    if (word[size]) {
        *value = word + size + 1;
    } else if (words->at < words->count) {
        *value = words->items[words->at++];
    } else {
        *value = "";
        words->failed = true;
        cli_failf("%s needs a value", word);
    }
    return true;
}
