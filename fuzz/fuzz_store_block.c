/* Stored blocks: any bytes are a miss or a block that matches its checksum, and any data survives being stored. */
#include <stdlib.h>

#include "store/block.h"

enum { AT_DATA_BYTES = 16, AT_STORED_BYTES = 24, AT_KEY = 32, AT_HEADER_CHECKSUM = 120, MOST_DATA_BYTES = 1 << 20 };

typedef struct input {
    const uint8_t *at, *end;
} input;

static bool read_input(void *context, struct iovec *parts, int count)
{
    input *from = context;
    for (int i = 0; i < count; from->at += parts[i++].iov_len) {
        if (parts[i].iov_len > (size_t)(from->end - from->at))
            abort();
        memcpy(parts[i].iov_base, from->at, parts[i].iov_len);
    }
    return true;
}

/* Gives the data of a hit, which the caller frees. */
static struct iovec read_stored(sm_codec *codec, const uint8_t *bytes, size_t size)
{
    sm_key key = {{0}};
    if (size >= AT_KEY + sizeof key)
        memcpy(&key, bytes + AT_KEY, sizeof key);
    sm_block_target target = {0};
    sm_block_result result =
        sm_block_read(codec, (sm_block_source){read_input, &(input){bytes, bytes + size}, size}, &key, &target);
    struct iovec data = target.allocated;
    if (data.iov_base ? result != SM_BLOCK_FOUND || XXH3_64bits(data.iov_base, data.iov_len) != target.header.checksum
                      : result != SM_BLOCK_DAMAGED)
        abort();
    return data;
}

/* No mutation would get past the header's checksum, so the header is made to agree with itself. */
static void read_with_a_sound_header(sm_codec *codec, const uint8_t *bytes, size_t size)
{
    uint8_t *copy = size >= SM_BLOCK_HEADER_BYTES ? malloc(size) : NULL;
    if (!copy)
        return;
    memcpy(copy, bytes, size);
    sm_write_le(copy + AT_DATA_BYTES, 8, sm_read_le(copy + AT_DATA_BYTES, 8) % MOST_DATA_BYTES);
    sm_write_le(copy + AT_STORED_BYTES, 8, size - SM_BLOCK_HEADER_BYTES);
    sm_write_le(copy + AT_HEADER_CHECKSUM, 8, XXH3_64bits(copy, AT_HEADER_CHECKSUM));
    free(read_stored(codec, copy, size).iov_base);
    free(copy);
}

static void store_and_read(sm_codec *codec, const uint8_t *bytes, size_t size)
{
    struct iovec halves[] = {{(void *)bytes, size / 3}, {(void *)(bytes + size / 3), size - size / 3}};
    sm_block *block = sm_block_gather(codec, &(sm_key){{1}}, NULL, (sm_span){halves, 0, size}, 1U << size / 4 % 3);
    sm_packed packed;
    struct iovec parts[2];
    sm_block_pack(codec, block, true, &packed);
    sm_packed_parts(&packed, parts);
    size_t stored_bytes = parts[0].iov_len + parts[1].iov_len;
    uint8_t *stored = malloc(stored_bytes);
    if (!stored)
        abort();
    memcpy(mempcpy(stored, parts[0].iov_base, parts[0].iov_len), parts[1].iov_base, parts[1].iov_len);
    struct iovec data = read_stored(codec, stored, stored_bytes);
    if (!data.iov_base || data.iov_len != size || memcmp(data.iov_base, bytes, size) != 0)
        abort();
    free(data.iov_base);
    free(stored);
    sm_packed_clear(&packed);
    sm_block_release(block);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    static sm_codec codec; /* kept, as a worker keeps its own */
    free(read_stored(&codec, bytes, size).iov_base);
    read_with_a_sound_header(&codec, bytes, size);
    store_and_read(&codec, bytes, size);
    return 0;
}
