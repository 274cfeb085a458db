#include "store/planes.h"

#define ZSTD_STATIC_LINKING_ONLY /* for the name of one parameter; no such function is called */
#include <stdlib.h>
#include <zstd.h>

#include "base/arith.h"
#include "store/bytes.h"

enum { MAX_PLANES = 4, CHUNK_BYTES = MAX_PLANES * SM_PLANE_ELEMENTS, LENGTH_BYTES = 4 };

/* Loops of a fixed length are the ones that gcc vectorises at -O2. */
enum { LANES = 32 };

static void take_plane(const uint8_t *restrict data, size_t count, size_t width, size_t plane, uint8_t *restrict out)
{
    size_t i = 0;
    if (width == 2) {
        for (; i + LANES < count; i += LANES)
            for (size_t j = 0; j < LANES; j++)
                out[i + j] = data[2 * (i + j) + plane];
    }
    for (; i < count; i++)
        out[i] = data[i * width + plane];
}

static void interleave_two(const uint8_t *restrict low, const uint8_t *restrict high, size_t count,
                           uint8_t *restrict out)
{
    size_t i = 0;
    for (; i + LANES <= count; i += LANES) {
        for (size_t j = 0; j < LANES; j++) {
            out[2 * (i + j)] = low[i + j];
            out[2 * (i + j) + 1] = high[i + j];
        }
    }
    for (; i < count; i++) {
        out[2 * i] = low[i];
        out[2 * i + 1] = high[i];
    }
}

static void interleave(const uint8_t *const *planes, size_t count, size_t width, uint8_t *out)
{
    if (width == 2) {
        interleave_two(planes[0], planes[1], count, out);
        return;
    }
    for (size_t i = 0; i < count; i++)
        for (size_t plane = 0; plane < width; plane++)
            out[i * width + plane] = planes[plane][i];
}

static bool prepare_scratch(sm_planes *planes)
{
    if (!planes->scratch)
        planes->scratch = malloc(2 * (size_t)CHUNK_BYTES);
    return planes->scratch;
}

/* Chance matches among exponents cost more than they save, so zstd is told to all but skip its search and leave the
 * work to its Huffman coder. Skipping switches that coder off, so it is done only where the coder can be forced on. */
static bool prepare_encoder(sm_planes *planes)
{
    if (planes->encoder)
        return true;
    ZSTD_CCtx *encoder = planes->encoder = ZSTD_createCCtx();
    if (!encoder)
        return false;
    ZSTD_CCtx_setParameter(encoder, ZSTD_c_compressionLevel, 1);
    ZSTD_CCtx_setParameter(encoder, ZSTD_c_minMatch, 7);
    ZSTD_CCtx_setParameter(encoder, ZSTD_c_hashLog, 6);
    if (!ZSTD_isError(ZSTD_CCtx_setParameter(encoder, ZSTD_c_literalCompressionMode, 1)))
        ZSTD_CCtx_setParameter(encoder, ZSTD_c_targetLength, ZSTD_BLOCKSIZE_MAX);
    return true;
}

/* Appends one plane behind its length. A gain of under 2 % is not worth the time to decode it. */
static bool append_plane(sm_planes *planes, size_t count, uint8_t **at, const uint8_t *end)
{
    const uint8_t *bytes = planes->scratch + CHUNK_BYTES;
    size_t size = ZSTD_compress2(planes->encoder, planes->scratch + CHUNK_BYTES, CHUNK_BYTES, planes->scratch, count);
    if (ZSTD_isError(size) || size >= count - count / 50) {
        bytes = planes->scratch;
        size = count;
    }
    if (LENGTH_BYTES + size >= (size_t)(end - *at))
        return false;
    sm_write_le(*at, LENGTH_BYTES, size);
    memcpy(*at + LENGTH_BYTES, bytes, size);
    *at += LENGTH_BYTES + size;
    return true;
}

size_t sm_planes_encode(sm_planes *planes, const uint8_t *data, size_t size, size_t element_bytes, uint8_t *out)
{
    if (!prepare_scratch(planes) || !prepare_encoder(planes))
        return 0;
    uint8_t *at = out;
    for (size_t done = 0; done < size; done += SM_PLANE_ELEMENTS * element_bytes) {
        size_t count = sm_min((size - done) / element_bytes, SM_PLANE_ELEMENTS);
        for (size_t plane = 0; plane < element_bytes; plane++) {
            take_plane(data + done, count, element_bytes, plane, planes->scratch);
            if (!append_plane(planes, count, &at, out + size))
                return 0;
        }
    }
    return (size_t)(at - out);
}

bool sm_planes_prepare_decoder(sm_planes *planes)
{
    if (!planes->decoder)
        planes->decoder = ZSTD_createDCtx();
    return planes->decoder && prepare_scratch(planes);
}

const uint8_t *sm_planes_decode(sm_planes *planes, const uint8_t **at, const uint8_t *end, size_t size,
                                size_t element_bytes)
{
    const uint8_t *found[MAX_PLANES];
    size_t count = size / element_bytes;
    for (size_t plane = 0; plane < element_bytes; plane++) {
        if (end - *at < LENGTH_BYTES)
            return NULL;
        size_t stored = sm_read_le(*at, LENGTH_BYTES);
        found[plane] = *at + LENGTH_BYTES;
        if (stored > count || stored > (size_t)(end - found[plane]))
            return NULL;
        *at = found[plane] + stored;
        if (stored == count)
            continue;
        /* Only today's frames: zstd would pass others to its decoders of old formats. */
        uint8_t *decoded = planes->scratch + plane * SM_PLANE_ELEMENTS;
        if (stored < 4 || sm_read_le(found[plane], 4) != ZSTD_MAGICNUMBER ||
            ZSTD_findFrameCompressedSize(found[plane], stored) != stored ||
            ZSTD_decompressDCtx(planes->decoder, decoded, count, found[plane], stored) != count)
            return NULL;
        found[plane] = decoded;
    }
    if (element_bytes == 1)
        return found[0];
    interleave(found, count, element_bytes, planes->scratch + CHUNK_BYTES);
    return planes->scratch + CHUNK_BYTES;
}

void sm_planes_clear(sm_planes *planes)
{
    ZSTD_freeCCtx(planes->encoder);
    ZSTD_freeDCtx(planes->decoder);
    free(planes->scratch);
    *planes = (sm_planes){0};
}
