/* The media of a probe, made on the spot. What an encoder allocates depends on their size, not on what they show. */
#ifndef SM_MEASURE_MEDIA_H
#define SM_MEASURE_MEDIA_H

#include "base/buf.h"

/* Appends a PNG of 1024 x 1024 pixels in base64. */
void sm_media_image(sm_buf *out);

/* Appends a WAV of ten seconds at 16 kHz in base64. */
void sm_media_audio(sm_buf *out);

#endif
