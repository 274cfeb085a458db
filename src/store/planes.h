/* Lossless compression by byte planes. The byte of a float that holds the exponent takes few values, and the others
 * are close to noise; a codec that sees them apart gains far more than one that sees them mixed. */
#ifndef SM_STORE_PLANES_H
#define SM_STORE_PLANES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { SM_PLANE_ELEMENTS = 64 * 1024 }; /* in a chunk; the last may have fewer */

/* One thread's working memory. Start with {0}. */
typedef struct sm_planes {
    struct ZSTD_CCtx_s *encoder;
    struct ZSTD_DCtx_s *decoder;
    uint8_t *scratch;
} sm_planes;

static inline bool sm_planes_allow(size_t element_bytes)
{
    return element_bytes == 1 || element_bytes == 2 || element_bytes == 4;
}

/* `out` has room for `size` bytes. Gives the bytes used, or 0 if the data does not shrink or memory is short. */
size_t sm_planes_encode(sm_planes *planes, const uint8_t *data, size_t size, size_t element_bytes, uint8_t *out);

bool sm_planes_prepare_decoder(sm_planes *planes);

/* Decodes the chunk at `*at` to `size` bytes, which last until the next call, and moves on. NULL if it is malformed. */
const uint8_t *sm_planes_decode(sm_planes *planes, const uint8_t **at, const uint8_t *end, size_t size,
                                size_t element_bytes);

void sm_planes_clear(sm_planes *planes);

#endif
