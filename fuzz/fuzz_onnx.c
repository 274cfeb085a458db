/* The input is read as an ONNX model: whole, and in pieces with the weights skipped. The two must agree. */
#include <stdlib.h>
#include <string.h>

#include "base/arith.h"
#include "format/onnx.h"

static sm_status read_model(const uint8_t *data, size_t size, size_t piece, sm_onnx_totals *totals)
{
    sm_onnx_reader *reader;
    sm_status status = sm_onnx_reader_new(totals, &reader, NULL);
    for (uint64_t at = 0; status == SM_OK && at < size;) {
        size_t length = sm_min(size - at, piece);
        status = sm_onnx_reader_feed(reader, data + at, length, NULL);
        at = sm_add(at + length, sm_onnx_reader_skip(reader));
    }
    if (status == SM_OK)
        status = sm_onnx_reader_finish(reader, size, NULL);
    sm_onnx_reader_free(reader);
    return status;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    sm_onnx_totals whole = {0};
    sm_onnx_totals pieces = {0};
    sm_status status = read_model(data, size, size, &whole);
    if (status != read_model(data, size, 1 + size % 13, &pieces) || memcmp(&whole, &pieces, sizeof whole) != 0)
        abort();
    sm_onnx_scan_tail(data, size, &whole);
    if (whole.cache_inputs > 0 && !sm_onnx_type_name(whole.cache_type))
        abort();
    return 0;
}
