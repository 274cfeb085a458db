#include "measure/media.h"

enum { IMAGE_SIDE = 1024, ROW_BYTES = 1 + IMAGE_SIDE / 8, SQUARE_SIDE = 64 };
enum { AUDIO_RATE = 16000, AUDIO_BYTES = 10 * AUDIO_RATE * 2, TONE_PERIOD = 40 };

static void put_big(sm_buf *out, uint32_t value)
{
    for (int shift = 24; shift >= 0; shift -= 8)
        sm_buf_putc(out, (char)(value >> shift));
}

static void put_little(sm_buf *out, uint32_t value, int bytes)
{
    for (int i = 0; i < bytes; i++)
        sm_buf_putc(out, (char)(value >> 8 * i));
}

/* Consumes `bytes`. */
static void put_base64(sm_buf *out, sm_buf *bytes)
{
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    out->failed |= bytes->failed;
    for (size_t at = 0; at < bytes->size; at += 3) {
        uint32_t group = 0;
        for (size_t i = 0; i < 3; i++)
            group = group << 8 | (at + i < bytes->size ? (unsigned char)bytes->data[at + i] : 0U);
        for (size_t i = 0; i < 4; i++)
            sm_buf_append(out, at + i <= bytes->size ? &digits[group >> (18 - 6 * i) & 63] : "=", 1);
    }
    sm_buf_free(bytes);
}

/* `chunk` holds the type and then the data, and is emptied. */
static void put_png_chunk(sm_buf *png, sm_buf *chunk)
{
    uint32_t crc = UINT32_MAX;
    for (size_t i = 0; i < chunk->size; i++) {
        crc ^= (unsigned char)chunk->data[i];
        for (int bit = 0; bit < 8; bit++)
            crc = crc >> 1 ^ (crc & 1 ? 0xEDB88320U : 0);
    }
    png->failed |= chunk->failed;
    put_big(png, (uint32_t)chunk->size - 4);
    sm_buf_append(png, sm_buf_text(chunk), chunk->size);
    put_big(png, ~crc);
    sm_buf_free(chunk);
}

/* A chessboard at one bit a pixel, as a zlib stream in which each row is a block without compression. */
static void put_pixels(sm_buf *out)
{
    uint32_t sum = 1;
    uint32_t sum_of_sums = 0;
    sm_buf_append(out, "\x78\x01", 2);
    for (unsigned y = 0; y < IMAGE_SIDE; y++) {
        put_little(out, y == IMAGE_SIDE - 1, 1);
        put_little(out, ROW_BYTES | ~(uint32_t)ROW_BYTES << 16, 4);
        for (unsigned i = 0; i < ROW_BYTES; i++) {
            uint32_t byte = i > 0 && ((i - 1) * 8 / SQUARE_SIDE + y / SQUARE_SIDE) % 2 ? 255 : 0; /* first the filter */
            put_little(out, byte, 1);
            sum = (sum + byte) % 65521;
            sum_of_sums = (sum_of_sums + sum) % 65521;
        }
    }
    put_big(out, sum_of_sums << 16 | sum);
}

void sm_media_image(sm_buf *out)
{
    sm_buf png = {0};
    sm_buf chunk = {0};
    sm_buf_puts(&png, "\x89PNG\r\n\x1a\n");
    sm_buf_puts(&chunk, "IHDR");
    put_big(&chunk, IMAGE_SIDE);
    put_big(&chunk, IMAGE_SIDE);
    sm_buf_append(&chunk, "\1\0\0\0\0", 5); /* one bit of grey */
    put_png_chunk(&png, &chunk);
    sm_buf_puts(&chunk, "IDAT");
    put_pixels(&chunk);
    put_png_chunk(&png, &chunk);
    sm_buf_puts(&chunk, "IEND");
    put_png_chunk(&png, &chunk);
    put_base64(out, &png);
}

void sm_media_audio(sm_buf *out)
{
    sm_buf wav = {0};
    sm_buf_puts(&wav, "RIFF");
    put_little(&wav, 36 + AUDIO_BYTES, 4);
    sm_buf_append(&wav, "WAVEfmt \x10\0\0\0\1\0\1\0", 16); /* PCM, one channel */
    put_little(&wav, AUDIO_RATE, 4);
    put_little(&wav, AUDIO_RATE * 2, 4);
    sm_buf_append(&wav, "\2\0\x10\0data", 8); /* 16 bits a sample */
    put_little(&wav, AUDIO_BYTES, 4);
    for (unsigned i = 0; i < AUDIO_BYTES / 2; i++)
        put_little(&wav, i % TONE_PERIOD < TONE_PERIOD / 2 ? 4000 : 65536 - 4000, 2);
    put_base64(out, &wav);
}
